"""Read Flax's LSTM and GRU cells from their parameters, without JAX."""
