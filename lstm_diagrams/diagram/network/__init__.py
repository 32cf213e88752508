"""Draw cells as boxes in a network."""
