"""Rewrites of the finished Program that need Python's meaning."""
