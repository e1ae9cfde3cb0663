"""Schedules for classes of nest. Each says when it does not apply."""
