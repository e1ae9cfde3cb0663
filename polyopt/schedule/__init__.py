"""Schedules: the primitives, and the one check that proves each of them legal."""
