"""What a user is told when a step is refused: the reason, a witness and a repair."""
