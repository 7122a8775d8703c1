"""Who is calling, and with what credential."""
