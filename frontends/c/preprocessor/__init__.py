"""The C preprocessor, which also records the macros and conditionals that each token came through."""
