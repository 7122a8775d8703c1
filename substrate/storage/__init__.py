"""Keeps the log and what is derived from it, in a database behind `database.Database`."""
