"""The computations, as a textbook would give them. Each module is a group.

A comment `# parallel` marks where a Numba user would ask for threads. polyopt does not read it.
"""
