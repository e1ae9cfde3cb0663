"""The thread pool, and how many threads a call may have."""
