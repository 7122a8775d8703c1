"""The inspector: a page at `/` of `substrate serve`, which reads through the public API with its user's own token."""
