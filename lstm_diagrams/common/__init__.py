"""Errors, limits, file access and option handling that every package shares."""
