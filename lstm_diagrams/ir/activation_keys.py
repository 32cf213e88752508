"""The keys by which a label addresses activations: `tanh` for all, and `tanh in g` for those of one equation."""

from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.functions import FUNCTIONS


def list_activation_keys(cell: Cell, signal: str) -> list[str]:
    """List the label keys of the activation of `signal`, most specific first. Templates such as √ have none."""
    function = cell.nodes[signal].function
    if function not in FUNCTIONS or FUNCTIONS[function].latex_template:
        return []
    reached = {signal}
    for name, node in cell.nodes.items():
        if any(source in reached and not cell.nodes[source].is_named for source in node.inputs):
            reached.add(name)
    keys = [f"{function} in {name}" for name in cell.equations if name in reached]
    return keys if function in cell.nodes else [*keys, function]


def list_label_targets(cell: Cell) -> list[str]:
    """List the names in `cell` that a label can replace: signals, parameters and activations."""
    activation_keys = (key for signal in cell.nodes for key in list_activation_keys(cell, signal))
    return list(dict.fromkeys((*cell.nodes, *cell.parameters, *activation_keys)))
