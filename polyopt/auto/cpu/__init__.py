"""The mapping to a CPU: threads, vectors, unrolling, packing and prefetching."""
