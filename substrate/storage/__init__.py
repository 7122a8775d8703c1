"""Keeps the log, and what is derived from it, in SQLite or PostgreSQL.

A write enters at `engine`, waits in `commit.writer`, joins a transaction in `commit.groups`, and is checked, merged and
inserted by `commit.append`. The SQL in `tables`, `reads` and `maintenance` is portable: it runs on the protocols in
`database`, which `sqlite` and `postgres` implement. `addresses` chooses between those two.
"""
