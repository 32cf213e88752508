"""Format the facts of `analysis.summary` as text for a terminal."""

import textwrap
from collections.abc import Iterable, Sequence

from lstm_diagrams.analysis.lstm_criteria import join_words
from lstm_diagrams.analysis.parameter_count import substitute_widths
from lstm_diagrams.analysis.summary import Facts
from lstm_diagrams.common.errors import format_option
from lstm_diagrams.ir.shape_inference import format_shape

_LINE_WIDTH = 100
_GATE_EFFECTS = {
    "forget": "how much of the old memory is kept (1 keeps all)",
    "input": "how much of the new content is taken in",
    "output": "how much of the memory is let out",
    "update": "the blend of the old state and the new content",
    "reset": "how much of the old state a layer reads",
    "write_strength": "how strongly the value replaces what the key holds",
    "gate": "how much of a signal passes",
}
_ROLE_DESCRIPTIONS = {
    "decay": "scales the old memory",
    "step_size": "scales both the rate of the decay and what is written",
    "key": "decides how the value is stored",
    "value": "is the content that is written to the memory",
    "query": "reads the memory",
}
_MERGE_DESCRIPTIONS = {"concat": "concatenated", "sum": "summed", "ave": "averaged", "mul": "multiplied"}


def align_columns(rows: Iterable[Sequence[str]]) -> list[str]:
    """Pad the fields of `rows` so that the columns align."""
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def format_sections(sections: dict[str, list[str]]) -> str:
    """Indent the lines of each section under its heading, and omit empty sections."""
    return "\n\n".join("\n  ".join([heading, *lines]) for heading, lines in sections.items() if lines)


def format_cell_report(facts: Facts) -> str:
    """Format the result of `summarise_cell` or `summarise_model`."""
    layers, selected = facts["layers"], facts["layers"][facts["shown"]]
    layer_suffix = f" of layer {selected['layer']}, {selected['direction']}" if len(layers) > 1 else ""
    sections = {
        "Layers": _format_layers(layers) if len(layers) > 1 or selected["direction"] == "backward" else [],
        "Equations" + layer_suffix: facts["equations"],
        "LaTeX": facts.get("latex", "").splitlines(),
        "Gates": align_columns(
            _format_gate_row(gate, role, facts["duties"][gate]) for gate, role in facts["gates"].items()
        )
        or ["none"],
        "Other roles": align_columns(
            (signal, role.replace("_", " "), _ROLE_DESCRIPTIONS[role])
            for signal, role in facts["roles"].items()
            if role in _ROLE_DESCRIPTIONS
        ),
        "Display names": align_columns(facts["display_names"].items()),
        "States": align_columns(_format_state_row(state, facts) for state in facts["states"]) or ["none"],
        "Sizes": _format_sizes(facts, selected),
        f"Parameters: {facts['parameters']:,}": _format_parameter_counts(facts),
        f"Is this an LSTM? {'Yes' if facts['is_lstm'] else 'No'}.": _format_verdict(facts),
        "Notes": [line for note in facts["notes"] for line in _wrap_text(note)],
    }
    about = "\n".join(_wrap_text(facts["name"] + (f": {facts['about']}" if facts.get("about") else "")))
    source = f"\nSource: {facts['source']}" if facts.get("source") else ""
    return f"{about}{source}\n\n{format_sections(sections)}"


def format_modules_report(facts: Facts) -> str:
    """Format the list of a file's recurrent modules."""
    modules = facts["modules"]
    rows = [
        (module["name"], module["summary"], "" if "error" in module else f"{module['parameters']:,} parameters")
        for module in modules
    ]
    heading = f"{facts['name']} holds {len(modules)} recurrent modules. Choose one with {format_option('rnn', 'NAME')}."
    sections = {
        heading: align_columns(rows),
        "Embeddings, counted apart": sorted(
            {_format_embedding(module["embedding"]) for module in modules if module.get("embedding")}
        ),
        "Not read": [line for module in modules if "error" in module for line in _wrap_text(module["error"])],
    }
    return format_sections(sections)


def _wrap_text(text: str) -> list[str]:
    return textwrap.wrap(text, _LINE_WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)


def _format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _format_layers(layers: list[Facts]) -> list[str]:
    rows = [
        (
            str(layer["layer"]),
            layer["direction"],
            layer["cell"],
            f"{layer['input_size']} → {layer['output_size']}",
            layer["name"],
        )
        for layer in layers
    ]
    merges = {layer["layer"]: _MERGE_DESCRIPTIONS[layer["merge"]] for layer in layers if layer["merge"]}
    return align_columns(rows) + [
        f"The two directions of layer {index} are {merge}." for index, merge in merges.items()
    ]


def _format_gate_row(gate: str, role: str, all_roles: list[str]) -> tuple[str, str, str]:
    others = [other_role for other_role in all_roles if other_role not in (role, "gate")]
    if role in ("update", "write_strength"):
        others = []
    suffix = f"; also the {join_words(others)} gate" if others else ""
    name = {"gate": "gate", "write_strength": "writing strength"}.get(role, f"{role} gate")
    return gate, name, f"sets {_GATE_EFFECTS[role]}{suffix}"


def _format_state_row(state: str, facts: Facts) -> tuple[str, str]:
    kinds = {
        "hidden state": state == facts["hidden"],
        "matrix memory" if state in facts["matrix_memories"] else "memory": state in facts["memories"],
        "normaliser": facts["roles"].get(state) == "normaliser",
        "stabiliser": facts["roles"].get(state) == "stabiliser",
        "the output": state == facts["output"],
    }
    return state, join_words([kind for kind, applies in kinds.items() if applies]) or "kept for the next step"


def _format_sizes(facts: Facts, selected: Facts) -> list[str]:
    units, inputs = selected["hidden_size"], selected["input_size"]
    input_symbol = "d" if "d" in selected["widths"] else "n"
    line = f"{_format_count(units, 'unit')} (n) on {_format_count(inputs, 'input')} ({input_symbol})"
    others = [
        f"{name} has {shape[0]:,}" if len(shape) == 1 else f"{name} is {format_shape(tuple(shape))}"
        for name, shape in facts["signal_shapes"].items()
        if len(shape) > 1 or (name != "x" and shape[0] != units) or (name != "x" and name in facts["inputs"])
    ]
    return _wrap_text("; ".join([line, *others]))


def _format_parameter_counts(facts: Facts) -> list[str]:
    lines = []
    for layer in facts["layers"]:
        expressions = dict.fromkeys(
            [layer["formula"], substitute_widths(layer["formula"], layer["widths"]), f"{layer['parameters']:,}"]
        )
        prefix = f"layer {layer['layer']}, {layer['direction']}: " if len(facts["layers"]) > 1 else ""
        lines.append(prefix + " = ".join(expressions))
    return lines + (
        [f"Counted apart: the embedding {_format_embedding(facts['embedding'])}"] if facts["embedding"] else []
    )


def _format_embedding(table: Facts) -> str:
    return "'{name}', vocabulary × width = {vocabulary:,} × {width:,} = {parameters:,}".format_map(table)


def _format_verdict(facts: Facts) -> list[str]:
    lines = [f"{'yes' if p['holds'] else 'no ':3}  {p['claim']}: {p['evidence']}." for p in facts["points"]]
    if facts["lacks"]:
        lines += _wrap_text(f"It lacks {join_words(facts['lacks'])}.")
    if variant := facts["variant"]:
        lines.append(f"It is wired as the built-in '{variant['id']}': {variant['name']}.")
    if facts["changes"]:
        lines += _wrap_text(f"It differs from the everyday LSTM in having {'; '.join(facts['changes'])}.")
    return lines
