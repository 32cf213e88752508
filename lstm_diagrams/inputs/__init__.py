"""Read input sequences from tables, arrays and vocabularies."""
