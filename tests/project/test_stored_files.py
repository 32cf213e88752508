"""Files that were written for or by release 0.1.0 still open, and a saved trace keeps the keys of version 1."""

import csv
import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from readback import list_faults

import lstm_diagrams as ld

STORED = Path(__file__).parents[1] / "stored" / "0.1.0"


def save_trace(directory, suffix):
    return ld.load(STORED / "cell.toml").run().save(directory / f"trace{suffix}")


def test_npz_trace_preserves_arrays_and_metadata(tmp_path):
    with np.load(STORED / "trace.npz") as expected, np.load(save_trace(tmp_path, ".npz")) as actual:
        assert set(actual) == set(expected)
        for name in set(expected) - {"meta.json"}:
            np.testing.assert_allclose(actual[name], expected[name], atol=1e-12)
        assert json.loads(actual["meta.json"].item()).items() >= json.loads(expected["meta.json"].item()).items()


def test_json_trace_preserves_keys(tmp_path):
    expected, actual = (
        json.loads(path.read_bytes()) for path in (STORED / "trace.json", save_trace(tmp_path, ".json"))
    )
    assert list(actual["signals"]) == list(expected.pop("signals"))
    assert actual.items() >= expected.items()


def test_csv_trace_preserves_columns(tmp_path):
    expected, actual = (
        list(csv.reader(path.read_text("utf-8-sig").splitlines()))
        for path in (STORED / "trace.csv", save_trace(tmp_path, ".csv"))
    )
    assert actual[0] == expected[0]
    np.testing.assert_allclose(np.array(actual[1:], float), np.array(expected[1:], float), atol=1e-12)


def test_stored_theme_and_language_files_are_applied():
    figure = ld.draw("lstm", theme=STORED / "theme.toml", lang=STORED / "language.toml")
    assert 'fill="#fffaf0"' in figure.to_svg()
    assert "Vergessenstor" in figure.alt


def test_stored_layout_file_positions_are_applied(tmp_path):
    figure = ld.draw("gru", layout=STORED / "layout.toml", save_layout=tmp_path / "layout.toml")
    stored, saved = (tomllib.loads((path / "layout.toml").read_text("utf-8")) for path in (STORED, tmp_path))
    assert list_faults(figure.to_svg()) == []
    assert saved["positions"] == {name: pytest.approx(point, abs=0.3) for name, point in stored["positions"].items()}


def test_build_file_writes_the_same_paths(tmp_path):
    directory = shutil.copytree(STORED, tmp_path / "article")
    paths = {path.relative_to(directory / "figures").as_posix() for path in ld.build(directory / "build.toml")}
    frames = {f"stages/lstm-{stage}.svg" for stage in ("1-forget", "2-input", "3-update", "4-output")}
    figures = {"cell.svg", "cell.tex", "styles.svg", "lstm-gru.svg", "gru.svg", "cell-heatmap-n2-steps0to2-theme.svg"}
    assert paths == {*figures, *frames, "index.html", "index.md"}
