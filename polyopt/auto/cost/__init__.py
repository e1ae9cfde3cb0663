"""The cost model: the cycles that a scheduled nest takes at typical sizes. It only has to rank schedules."""
