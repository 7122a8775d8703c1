"""`Database` on PostgreSQL: its transactions, connections, schema, text index, scrub and signals between nodes."""
