"""Delivers webhook subscriptions, each within the grants of its owner."""
