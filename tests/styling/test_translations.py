"""The built-in languages have the same messages, and a language file overrides them."""

import re
import tomllib

import pytest
from readback import read_figure

import lstm_diagrams as ld
from lstm_diagrams.common.file_io import list_templates
from lstm_diagrams.styling.translations import PLACEHOLDER_PATTERN


def read_messages(language):
    return tomllib.loads(list_templates("languages")[language].read_text(encoding="utf-8"))


@pytest.mark.parametrize("language", ["ja", "zh-Hans", "zh-Hant", "ko"])
def test_each_language_has_every_message_with_valid_placeholders(language):
    english, other = read_messages("en"), read_messages(language)
    assert list(other) == list(english)
    for key, phrase in other.items():
        assert set(PLACEHOLDER_PATTERN.findall(phrase)) <= set(PLACEHOLDER_PATTERN.findall(english[key])), key
    figure = read_figure(ld.compare("lstm", input="1,2", hidden_size=8, lang=language).to_svg())
    words = " ".join([figure.description, *(item.text for item in figure.items)])
    assert set(re.findall("[A-Za-z]{4,}", words)) <= {"LSTM", "Olah", "tanh"}


def test_language_file_overrides_messages_and_rejects_unknown_placeholders(tmp_path):
    path = tmp_path / "de.toml"
    path.write_text('forget_gate = "Vergessenstor"\nstep_of = "Schritt {step} (0 bis {top})"', encoding="utf-8")
    texts = " ".join(item.text for item in read_figure(ld.draw("adder", lang=path).to_svg()).items)
    assert all(words in texts for words in ("Vergessenstor", "Schritt 4 (0 bis 4)", "input gate"))
    path.write_text('step_of = "{schritt}"', encoding="utf-8")
    with pytest.raises(ld.Error, match="step_of has no placeholder"):
        ld.draw("adder", lang=path)
