"""Load a model without running it."""

from typing import Any

from lstm_diagrams.common.option_specs import CommandOptions
from lstm_diagrams.importers.loader import load_model
from lstm_diagrams.runtime.model import Model


def load(subject: Any, *, options: CommandOptions) -> Model:
    """Read a model from a built-in name, a cell file, a weights file, a live PyTorch or Keras model or a state dict."""
    return load_model(subject, options.model)
