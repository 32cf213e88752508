"""Read models from framework files and live objects."""
