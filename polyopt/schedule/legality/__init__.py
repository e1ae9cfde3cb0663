"""The proofs that a step keeps the program's result."""
