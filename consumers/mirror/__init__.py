"""Keeps an outside copy of chosen types: Markdown files in a folder, or GitHub issues."""
