"""Route orthogonal wires between placed nodes."""
