"""The `substrate` command: a thin layer over the store interface."""
