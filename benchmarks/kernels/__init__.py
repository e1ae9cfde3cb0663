"""The computations, as a textbook would give them. Each module is a group."""
