"""The animate command."""
