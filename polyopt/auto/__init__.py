"""The optimiser: chooses a schedule, using only the public primitives."""
