"""What the adapters for agent SDKs share: a session kept as one entity."""
