"""Executes a kernel's syntax tree symbolically."""
