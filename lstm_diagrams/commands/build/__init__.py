"""The build command."""
