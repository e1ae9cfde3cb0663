"""What the optimiser needs to know of a nest."""
