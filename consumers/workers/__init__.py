"""Consumers that execute runs, wake them, stop their descendants and try them again."""
