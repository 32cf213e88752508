"""Themes, translations and notations."""
