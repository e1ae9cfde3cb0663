"""Rewrites that come first, and make a program's spelling matter less."""
