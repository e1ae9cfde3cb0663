"""Running compiled code: the JIT, the call boundary, the thread pool and the disk cache."""
