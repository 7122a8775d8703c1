"""The rules of the store as pure values and functions: no database, network or clock."""
