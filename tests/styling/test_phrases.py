"""Every message is used, and each language has one speech level."""

import ast
import re
from pathlib import Path

import pytest

import lstm_diagrams as ld
from lstm_diagrams.common.file_io import TEMPLATE_DIRECTORY
from lstm_diagrams.styling.translations import load_message_catalogue


def test_every_message_key_is_used():
    """Each key is a string constant of the package, or an f-string with one field that such a constant fills."""
    sources = (path.read_text(encoding="utf-8") for path in Path(ld.__file__).parent.rglob("*.py"))
    nodes = [node for source in sources for node in ast.walk(ast.parse(source))]
    constants = {str(node.value) for node in nodes if isinstance(node, ast.Constant)}
    constants |= set(
        re.findall(r"\{\{(\w+)\}\}", "".join(p.read_text("utf-8") for p in TEMPLATE_DIRECTORY.glob("explorer/*.html")))
    )
    templates = {
        "".join(part.value if isinstance(part, ast.Constant) else "@" for part in node.values)
        for node in nodes
        if isinstance(node, ast.JoinedStr)
    }
    formatted_keys = {
        template.replace("@", constant)
        for template in templates
        if re.fullmatch(r"\w*(_@|@_)\w*", template)
        for constant in constants
    }
    assert set(load_message_catalogue().messages) - constants - formatted_keys == set()


@pytest.mark.parametrize(
    ("language", "other_level_pattern"), [("ko", r"[^니]다[.:()]|요\."), ("ja", "です|ます|ません")]
)
def test_language_uses_one_politeness_level(language, other_level_pattern):
    assert [
        key
        for key, message in load_message_catalogue(language).messages.items()
        if re.search(other_level_pattern, message)
    ] == []
