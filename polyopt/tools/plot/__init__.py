"""Pictures of iteration spaces."""
