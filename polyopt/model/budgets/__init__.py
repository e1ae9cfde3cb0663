"""What bounds a compilation: isl's operations, processor time, and the lock that it runs under."""
