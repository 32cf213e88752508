"""Export scenes to files."""
