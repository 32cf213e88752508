"""Placement, routing and coordinate assignment. Sizes are arguments: no colours, fonts or NumPy."""
