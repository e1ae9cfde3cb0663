"""The optimiser: it chooses a schedule from the public primitives."""
