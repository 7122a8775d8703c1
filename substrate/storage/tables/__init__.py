"""Portable SQL for each table, shared by writes and reads."""
