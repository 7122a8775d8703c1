"""Queries that answer a caller: lists, histories, the timeline and search."""
