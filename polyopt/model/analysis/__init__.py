"""What is proved of a program as written: dependences, data flow, reductions, bounds and value ranges."""
