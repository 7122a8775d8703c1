"""Portable SQL for each table, and the look-ups of history and events that writes and reads share."""
