"""Assign nodes to columns and rows, one module for each style."""
