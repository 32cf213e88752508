"""Draw LSTMs and other recurrent cells from their equations, with a real model's values on every wire."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lstm_diagrams.common.errors import Error

if TYPE_CHECKING:
    from lstm_diagrams.api import (
        animate,
        compare,
        draw,
        explain,
        explore,
        gradients,
        heatmap,
        load,
        network,
        stats,
        walkthrough,
    )
    from lstm_diagrams.commands.animation.animate import Animation
    from lstm_diagrams.commands.build.builder import build
    from lstm_diagrams.commands.catalogue import catalogue
    from lstm_diagrams.commands.explain import Explanation
    from lstm_diagrams.commands.explorer.explore import Explorer
    from lstm_diagrams.commands.result import Figure
    from lstm_diagrams.commands.statistics.stats import StatisticsFigure
    from lstm_diagrams.commands.walkthrough import Walkthrough
    from lstm_diagrams.importers.capture import capture
    from lstm_diagrams.ir.cell import Cell
    from lstm_diagrams.runtime.batch_trace import BatchTrace
    from lstm_diagrams.runtime.model import Model
    from lstm_diagrams.runtime.trace import Trace

__version__ = "0.1.0"

__all__ = [
    "Animation",
    "BatchTrace",
    "Cell",
    "Error",
    "Explanation",
    "Explorer",
    "Figure",
    "Model",
    "StatisticsFigure",
    "Trace",
    "Walkthrough",
    "animate",
    "build",
    "capture",
    "catalogue",
    "compare",
    "draw",
    "explain",
    "explore",
    "gradients",
    "heatmap",
    "load",
    "network",
    "stats",
    "walkthrough",
]

# Each name is imported on first use, so that a figure without values never loads NumPy. The rest are in api.py.
_MODULES = {
    "Animation": "commands.animation.animate",
    "BatchTrace": "runtime.batch_trace",
    "Cell": "ir.cell",
    "Explanation": "commands.explain",
    "Explorer": "commands.explorer.explore",
    "Figure": "commands.result",
    "Model": "runtime.model",
    "StatisticsFigure": "commands.statistics.stats",
    "Trace": "runtime.trace",
    "Walkthrough": "commands.walkthrough",
    "build": "commands.build.builder",
    "capture": "importers.capture",
    "catalogue": "commands.catalogue",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return list(__all__)
