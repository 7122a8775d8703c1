"""The store over HTTP: one table of routes, and the server that runs it."""
