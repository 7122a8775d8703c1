"""What every consumer is built from: ordered handling, retries, parking and claims."""
