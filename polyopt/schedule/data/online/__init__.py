"""The online form of sums that wait for a maximum, or for each other. `primitive.py` has the entry."""
