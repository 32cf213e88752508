"""Run a model with NumPy, and differentiate the run."""
