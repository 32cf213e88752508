"""The trained example reads any printable ASCII, and its first two units track quotes and brackets."""

import string

import pytest

from lstm_diagrams.common.option_specs import ModelOptions
from lstm_diagrams.importers.loader import list_trained_examples, load_model

MODEL = load_model("char-lstm", ModelOptions())


def test_model_file_is_small_and_has_metadata():
    assert list_trained_examples()["char-lstm"].stat().st_size < 200_000
    assert "unit 0 is on inside quotes, unit 1 inside brackets" in MODEL.notes[0]
    assert "".join(MODEL.run().tokens) == MODEL.example_text


@pytest.mark.parametrize(
    "text",
    [
        'say("hi")',
        MODEL.example_text,
        string.printable[:95],
        'Alice asked, "Why (not)?" Nobody knew [1].\nprint(f"{n}%", rows[k]); z="Q"',
        'before "' + "a long quotation, " * 10 + '" and (' + "a long aside " * 10 + ") after",
    ],
)
def test_units_0_and_1_are_active_inside_quotes_and_brackets(text):
    trace = MODEL.run(text=text)
    for step in range(len(text)):
        read = text[: step + 1]
        inside = read.count('"') % 2, sum(map(read.count, "([{")) > sum(map(read.count, ")]}"))
        for signal in "ch":
            for value, on in zip(trace[signal][step], inside, strict=False):
                assert value > 0.5 if on else abs(value) < 0.2, (signal, read)
