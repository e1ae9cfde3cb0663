"""Which statements share loops, and in what order: distribution, interchange and fusion."""
