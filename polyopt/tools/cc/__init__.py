"""`cc`: C to C."""
