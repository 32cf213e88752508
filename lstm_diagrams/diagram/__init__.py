"""Draw cells and networks."""
