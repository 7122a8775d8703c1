"""Work on a whole store: verify, rebuild, back up, restore and move."""
