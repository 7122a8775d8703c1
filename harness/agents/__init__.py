"""What an author declares: agents, tools and prompts, and how they are loaded and called."""
