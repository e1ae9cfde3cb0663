"""Passes over the loop IR, one to a file. Their order is in codegen/lower.py."""
