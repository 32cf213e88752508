"""Shapes, and their arrangement on a page."""
