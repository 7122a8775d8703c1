"""Tells the outside about commits: the live feed and webhooks."""
