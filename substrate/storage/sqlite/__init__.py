"""`Database` on a SQLite file: its transactions, schema, file lock and text index, and the seal of a moved store."""
