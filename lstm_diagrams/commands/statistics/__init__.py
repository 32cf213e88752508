"""The stats command."""
