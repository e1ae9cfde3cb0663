"""What a program means: expressions, statements, their order, and the analyses of them."""
