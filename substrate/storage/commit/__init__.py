"""The write path, in the order that a write takes it.

`writer` gathers the waiting requests, `turns` picks the next ones, `groups` gives them one transaction, and `append`
checks, merges and inserts each. It has help from `keys` for a write that is sent again, `forks` for an erase,
`schema_checks`, `allowance` for the bounds on one request's work, and `arrivals` for observations from a peer.
"""
