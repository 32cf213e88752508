"""The dataflow graph of a cell: its operations, shapes, roles and transforms."""
