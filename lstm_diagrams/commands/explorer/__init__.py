"""The explore command."""
