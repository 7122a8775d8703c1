"""What a run stores, and what that means. Nothing here reads or writes a store."""
