"""The write path: check each request, append it, and commit the waiting ones together."""
