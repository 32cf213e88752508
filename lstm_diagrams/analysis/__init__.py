"""Compare, classify and summarise cells."""
