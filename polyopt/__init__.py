"""polyopt: a polyhedral loop-nest optimiser."""
