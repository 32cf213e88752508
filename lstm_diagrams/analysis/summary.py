"""Collect the facts that `explain` reports, as JSON-compatible data."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from lstm_diagrams.analysis.lstm_criteria import evaluate_lstm_criteria, get_hidden_state
from lstm_diagrams.analysis.parameter_count import assign_width_symbols, count_parameters, format_parameter_formula
from lstm_diagrams.analysis.variants import describe_lstm_variant, find_catalogue_cell
from lstm_diagrams.common.errors import format_option
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.roles import find_roles
from lstm_diagrams.ir.shape_inference import find_units_signal, infer_sizes

if TYPE_CHECKING:
    from lstm_diagrams.runtime.model import Model

type Facts = dict[str, Any]


class SizedCell(NamedTuple):
    """A cell with the width of every signal, and its position in a model."""

    cell: Cell
    sizes: Mapping[str, int]
    layer: int = 0
    is_backward: bool = False
    name: str = ""
    merge: str | None = None  # the merge mode of a bidirectional layer


def _list_sized_cells(model: Model) -> list[SizedCell]:
    """List each direction of each layer of `model`."""
    return [
        SizedCell(
            direction.cell,
            direction.sizes,
            index,
            direction.is_backward,
            layer.name,
            layer.merge if len(layer.directions) > 1 else None,
        )
        for index, layer in enumerate(model.layers)
        for direction in layer.directions
    ]


def summarise_cell(name: str, directions: Sequence[SizedCell], selected: SizedCell) -> Facts:
    """Describe the cell `selected`, and count the parameters of all `directions`."""
    cell, sizes = selected.cell, selected.sizes
    roles, criteria, variant = find_roles(cell), evaluate_lstm_criteria(cell), find_catalogue_cell(cell)
    layers = [_summarise_direction(direction) for direction in directions]
    inferred = infer_sizes(cell, {}, sizes)
    return {
        "name": name,
        "is_lstm": not any(criterion.missing_parts for criterion in criteria),
        "points": [{"claim": p.claim, "holds": not p.missing_parts, "evidence": p.evidence} for p in criteria],
        "lacks": [part for criterion in criteria for part in criterion.missing_parts],
        "variant": variant and {"id": variant.path, "name": variant.cell.name, "source": variant.source},
        "changes": describe_lstm_variant(cell),
        "equations": cell.format_equations(),
        "gates": dict(roles.gates),
        "duties": {gate: sorted(gate_roles) for gate, gate_roles in roles.all_gate_roles.items()},
        "roles": {
            signal: role for signal in (*cell.equations, *cell.nodes) if (role := roles.signal_roles.get(signal))
        },
        "display_names": dict(cell.display_names),
        "inputs": list(cell.inputs),
        "states": list(cell.states),
        "memories": list(roles.memories),
        "matrix_memories": [memory for memory in roles.memories if memory in roles.matrix_memories],
        "hidden": get_hidden_state(cell),
        "output": cell.output,
        "sizes": {signal: sizes[signal] for signal in (*cell.inputs, *cell.equations)},
        "signal_shapes": {signal: list(inferred.shapes[signal]) for signal in (*cell.inputs, *cell.equations)},
        "shapes": {key: list(shape) for key, shape in inferred.parameters.items()},
        "parameters": sum(layer["parameters"] for layer in layers),
        "shown": directions.index(selected),
        "layers": layers,
        "embedding": None,
        "skipped": [],
        "notes": _describe_redundant_biases(directions),
    }


def summarise_model(model: Model, layer: int = -1, is_backward: bool = False) -> Facts:
    """Describe `model` by the given `layer`, in the requested direction if it has both."""
    from lstm_diagrams.runtime.caveats import format_list

    directions = _list_sized_cells(model)
    layer_directions = (direction for direction in directions if direction.layer == layer % len(model.layers))
    facts = summarise_cell(
        model.name, directions, max(layer_directions, key=lambda direction: direction.is_backward == is_backward)
    )
    if model.embedding:
        token_count, width = map(int, model.embedding.table.shape)
        table = {
            "name": model.embedding.name,
            "vocabulary": token_count,
            "width": width,
            "parameters": token_count * width,
        }
        facts["embedding"] = table
    if (whole_model := model.whole_model) and whole_model.upstream:
        facts["skipped"] = list(whole_model.upstream)
        hint = (
            f"{format_option('input_at', 'model')} runs them"
            if whole_model.run
            else f"they cannot be run, so an input needs {format_option('input_at', 'layer')}"
        )
        facts["notes"].append(f"Before the first recurrent layer: {format_list(whole_model.upstream)}; {hint}.")
    facts["notes"] += [*map(str, model.caveats), *model.notes]
    if model.is_approximate:
        facts["notes"].append("Values are approximate: the file's own runtime rounds in other ways.")
    return facts


def _summarise_direction(direction: SizedCell) -> Facts:
    cell, sizes = direction.cell, direction.sizes
    width_symbols = assign_width_symbols(cell, sizes)
    return {
        "layer": direction.layer,
        "direction": "backward" if direction.is_backward else "forward",
        "name": direction.name,
        "cell": cell.name,
        "merge": direction.merge,
        "input_size": sizes["x"],
        "hidden_size": sizes[find_units_signal(cell)],
        "output_size": sizes[cell.output],
        "formula": format_parameter_formula(cell, sizes),
        "widths": {width_symbols[signal]: sizes[signal] for signal in cell.nodes},
        "parameters": count_parameters(cell, sizes=sizes),
    }


def _describe_redundant_biases(directions: Sequence[SizedCell]) -> list[str]:
    """Return a note on the biases that are redundant with another bias in the same sum, if there are any."""
    redundant_count = sum(
        max(0, sum(not term.sources for term in node.terms) - 1) * direction.sizes[signal]
        for direction in directions
        for signal, node in direction.cell.nodes.items()
    )
    if not redundant_count:
        return []
    total = sum(count_parameters(direction.cell, sizes=direction.sizes) for direction in directions)
    return [
        "Some sums have a second bias, which only adds to the first, and the count includes both. "
        f"With one bias in each sum it would be {total - redundant_count:,}."
    ]
