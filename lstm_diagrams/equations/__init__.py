"""Parse equations and cell files into a cell."""
