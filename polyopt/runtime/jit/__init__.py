"""From LLVM text to code that this process can run."""
