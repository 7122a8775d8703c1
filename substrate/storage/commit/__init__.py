"""The write path, in the order that a write takes it.

`writer` gathers the waiting requests, `groups` gives them one transaction, and `append` checks, merges and inserts
each. `arrivals` has the further checks for observations from a peer.
"""
