"""Passes over the loop IR, and what they share. Their order is in codegen/lower.py."""
