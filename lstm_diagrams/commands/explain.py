"""Describe a subject: its equations, gates, sizes and parameters, and whether it is an LSTM."""

import json
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from lstm_diagrams.analysis.summary import Facts, SizedCell, summarise_cell, summarise_model
from lstm_diagrams.analysis.summary_text import format_cell_report, format_modules_report
from lstm_diagrams.common.errors import Error, format_option
from lstm_diagrams.common.option_specs import COMMAND_OPTIONS, CommandOptions
from lstm_diagrams.equations.activations import replace_activations
from lstm_diagrams.equations.cell_file import CellFile
from lstm_diagrams.importers.subjects import find_cell_file, open_subject
from lstm_diagrams.ir.cell import Cell
from lstm_diagrams.ir.shape_inference import find_units_signal, infer_sizes

if TYPE_CHECKING:
    from lstm_diagrams.importers.module_selection import ModuleCandidate

_WEIGHT_FREE_OPTIONS = ("activation", "gate_activation", "input_size", "hidden_size")


class Explanation(str):
    """The text that `explain` returns. Each key of the dict `data` is also an attribute, such as `.is_lstm`."""

    data: Facts

    def __new__(cls, text: str, data: Facts | None = None) -> Self:
        explanation = super().__new__(cls, text)
        explanation.data = data or {}
        return explanation

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("data", ()):
            raise AttributeError(f"Explanation has no attribute '{name}'")
        return self.data[name]

    def __repr__(self) -> str:
        return str(self)

    def _repr_latex_(self) -> str | None:
        return str(self) if self == self.data.get("latex") else None


def explain(subject: Any, *, options: CommandOptions) -> Explanation:
    """Describe the cell or model `subject`. If it has several recurrent modules and `rnn` is unset, list them."""
    file = find_cell_file(subject)
    facts = _describe_cell_file(file, options) if file else _describe_weights(subject, options)
    if options.answer.json:
        return Explanation(json.dumps(facts, indent=2), facts)
    if options.answer.latex:
        return Explanation(facts["latex"], facts)
    return Explanation(format_modules_report(facts) if "modules" in facts else format_cell_report(facts), facts)


def _is_latex_requested(options: CommandOptions) -> bool:
    return bool(options.answer.latex or options.appearance.notation or options.appearance.label)


def _format_latex_facts(
    cell: Cell, labels: Mapping[str, str], options: CommandOptions, backward: bool = False
) -> Facts:
    if not _is_latex_requested(options):
        return {}
    from lstm_diagrams.styling.notation import Notation

    appearance = options.appearance
    return {
        "latex": Notation(
            cell,
            appearance.notation,
            {**labels, **appearance.label},
            backward=backward,
            product_symbol=appearance.product_symbol,
        ).format_latex_equations()
    }


def _describe_model(subject: Any, options: CommandOptions) -> Facts:
    opened = open_subject(subject, options, weights=True)
    assert opened.model is not None
    facts = summarise_model(opened.model, opened.layer, opened.is_backward)
    return facts | _format_latex_facts(opened.cell, opened.labels, options, opened.is_backward)


def _describe_cell_file(file: CellFile, options: CommandOptions) -> Facts:
    """Describe the cell in `file`, without sampling weights where possible so that size limits do not apply."""
    weight_options = (
        name for name in (*COMMAND_OPTIONS["load"], "layer", "direction") if name not in _WEIGHT_FREE_OPTIONS
    )
    needs_model = bool(options.list_explicit(weight_options))
    credits: Facts = {"about": file.about, "source": file.source}
    if needs_model or file.weights or file.input is not None:
        return _describe_model(file, options) | credits
    cell = replace_activations(file.cell, options.model.activation, options.model.gate_activation)
    stated_sizes = {"x": options.model.input_size, **file.sizes} if options.model.input_size else file.sizes
    sizes = infer_sizes(cell, {}, stated_sizes, options.model.hidden_size, file.path)
    requested_sizes = {"x": options.model.input_size, find_units_signal(cell): options.model.hidden_size}
    if any(width not in (None, sizes.signals[signal]) for signal, width in requested_sizes.items()):
        return _describe_model(file, options) | credits  # raises the reason why the cell cannot have these sizes
    sized = SizedCell(cell, sizes.signals)
    facts = summarise_cell(cell.name, [sized], sized) | credits | _format_latex_facts(cell, file.labels, options)
    if sizes.is_input_free or (sizes.has_free_units and not options.model.hidden_size):
        facts["notes"].append(
            f"The cell fits any sizes. Set them with {format_option('hidden_size')} and {format_option('input_size')}."
        )
    return facts


def _describe_weights(subject: Any, options: CommandOptions) -> Facts:
    from lstm_diagrams.importers.loader import list_modules

    candidates = list_modules(subject, options.model)
    is_module_selected = _is_latex_requested(options) or options.list_explicit(("rnn", "layer", "direction"))
    if len(candidates) > 1 and not is_module_selected:
        name = os.path.basename(subject) if isinstance(subject, str | os.PathLike) else type(subject).__name__
        return _describe_modules(name, candidates)
    try:
        facts = _describe_model(subject, options)
    except Error as error:
        if len(candidates) != 1 or error.option == "rnn":
            raise
        raise Error(
            f"{error} It contains one recurrent module: '{candidates[0].name}' ({candidates[0].summary}).", error.option
        ) from None
    return (
        facts | {"about": f"the module '{candidates[0].name}' ({candidates[0].summary})."}
        if len(candidates) == 1
        else facts
    )


def _describe_modules(name: str, candidates: list[ModuleCandidate]) -> Facts:
    """Describe each of `candidates`. A top-level field holds their common value, or None if they differ."""
    modules: list[Facts] = []
    for module in candidates:
        try:
            facts = summarise_model(module.read())
        except Error as error:
            facts = {"error": str(error)}
        modules.append(facts | {"name": module.name, "summary": module.summary})
    shared = {
        key: modules[0].get(key)
        if all(module_facts.get(key) == modules[0].get(key) for module_facts in modules)
        else None
        for key in ("is_lstm", "gates")
    }
    counts = [module_facts["parameters"] for module_facts in modules if "parameters" in module_facts]
    total = sum(counts) if len(counts) == len(modules) else None
    return {"name": name, **shared, "parameters": total, "modules": modules}
