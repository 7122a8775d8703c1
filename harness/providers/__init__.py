"""Models: the protocol that the loop speaks, its adapters, and prices."""
