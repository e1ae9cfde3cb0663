"""`tune`: searching for a faster schedule, by measuring."""
