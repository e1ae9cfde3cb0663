"""What NumPy means, for both Python front ends."""
