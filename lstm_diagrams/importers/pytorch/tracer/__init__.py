"""Turn a hand-written PyTorch recurrence into a `Cell` with its weights, by recording one run."""
