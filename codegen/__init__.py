"""From a scheduled Program to the loop IR, and from there to Python, C and LLVM."""
