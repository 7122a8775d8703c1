"""Queries that answer a caller: lists, an entity's observations, the timeline, search and consumers' lag."""
