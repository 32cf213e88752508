"""List the built-in cells, examples, styles, notations, themes and languages."""

from lstm_diagrams.analysis.summary_text import align_columns, format_sections
from lstm_diagrams.common.file_io import list_templates
from lstm_diagrams.common.option_specs import ModelOptions
from lstm_diagrams.equations.cell_file import read_built_in_cell
from lstm_diagrams.styling.symbol_assignment import load_conventions
from lstm_diagrams.styling.theme import list_theme_names
from lstm_diagrams.styling.translations import load_message_catalogue

_SAMPLE_MESSAGE_KEYS = ("forget_gate", "input_gate", "output_gate")
_STYLES = {
    "olah": "Time runs from left to right, and the memory is a straight rail.",
    "paper": "Content flows up a spine, gates are arms, and the memory is a loop.",
    "graph": "The plain dataflow graph, laid out by Graphviz.",
}


class Catalogue(dict[str, dict[str, str]]):
    """A one-line description of each built-in name, by section. It prints as a list."""

    def __repr__(self) -> str:
        return format_sections(
            {section.capitalize(): align_columns(entries.items()) for section, entries in self.items()}
        )


def catalogue() -> Catalogue:
    """List the built-in cells, examples, styles, notations, themes and languages, as a dict of sections.

    Example:
        >>> cell_names = list(ld.catalogue()["cells"])
    """
    from lstm_diagrams.importers.loader import list_trained_examples, load_model

    trained = {name: " ".join(load_model(name, ModelOptions()).notes) for name in list_trained_examples()}
    return Catalogue(
        cells=_describe_cells("cells"),
        examples=_describe_cells("examples") | trained,
        styles=dict(_STYLES),
        notations={name: rules.about for name, rules in load_conventions().items()},
        themes=dict.fromkeys(list_theme_names(), ""),
        languages={
            name: ", ".join(load_message_catalogue(name)(key) for key in _SAMPLE_MESSAGE_KEYS) + ", ..."
            for name in list_templates("languages")
        },
    )


def _describe_cells(directory: str) -> dict[str, str]:
    return {file.path: f"{file.about} ({file.source})" for file in map(read_built_in_cell, list_templates(directory))}
