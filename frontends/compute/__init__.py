"""Compute definitions: tensors defined element by element, made into a Program."""
