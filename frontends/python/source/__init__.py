"""Finds the syntax tree that a function's bytecode was compiled from."""
