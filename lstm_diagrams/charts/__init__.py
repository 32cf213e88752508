"""Heatmaps and line plots over time."""
