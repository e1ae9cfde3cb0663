"""Writes the statements of the Program: temporaries, broadcasting, subscripts and stores."""
