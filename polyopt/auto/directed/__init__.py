"""Schedules in Pluto's manner, for users who direct the fusion, the tiles or the mapping of loops."""
