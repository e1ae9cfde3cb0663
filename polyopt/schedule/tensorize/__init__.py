"""Intrinsics, and the primitive that maps tiles to them."""
