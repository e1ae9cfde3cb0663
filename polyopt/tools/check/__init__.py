"""`check`: running a schedule beside its source."""
