"""The store interface, spoken to a server."""
