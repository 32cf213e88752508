"""End-to-end tests of the command. INSTALLED_COMMAND is the path of one installed outside the checkout."""

import json
import os
import re
import struct
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from readback import read_figure

COMMAND = [installed] if (installed := os.environ.get("INSTALLED_COMMAND")) else [sys.executable, "-m", "lstm_diagrams"]
UNITS, INPUTS = 40, 6
KERAS_FILES, ONNX_FILES = Path(__file__).parents[1] / "keras_faults", Path(__file__).parents[1] / "onnx_files"
MODELS = [KERAS_FILES / "norm.keras", ONNX_FILES / "gather.onnx"]  # each has a layer before its LSTM


def run_command(directory, *arguments):
    # An empty PATH hides dot, LaTeX and every other program.
    subprocess.run([*COMMAND, *arguments], cwd=directory, env={**os.environ, "PATH": ""}, check=True)


def write_safetensors(path, tensors):
    header, data = {}, b""
    for name, array in tensors.items():
        header[name] = {"dtype": "F32", "shape": array.shape, "data_offsets": [len(data), len(data) + array.nbytes]}
        data += array.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def test_compare_annotates_a_checkpoint_with_the_expected_values(tmp_path):
    rng = np.random.default_rng(0)
    shapes = {"weight_ih": (INPUTS,), "weight_hh": (UNITS,), "bias_ih": (), "bias_hh": ()}
    weights = {name: rng.normal(0, 0.3, (4 * UNITS, *rest)).astype("<f4") for name, rest in shapes.items()}
    write_safetensors(tmp_path / "model.safetensors", {f"rnn.{name}_l0": array for name, array in weights.items()})
    np.save(tmp_path / "x.npy", x := rng.normal(size=(20, INPUTS)))
    h = c = np.zeros(UNITS)
    for row in x[:13]:
        sums = weights["weight_ih"] @ row + weights["weight_hh"] @ h + weights["bias_ih"] + weights["bias_hh"]
        (i, f, _, o), g = np.split(1 / (1 + np.exp(-sums)), 4), np.tanh(np.split(sums, 4)[2])
        c = f * c + i * g
        h = o * np.tanh(c)

    run_command(
        tmp_path, "compare", "model.safetensors", "--input", "x.npy", "--step", "12", "--unit", "37", "-o", "a.svg"
    )

    panels = read_figure((tmp_path / "a.svg").read_text(encoding="utf-8")).panels
    assert len(panels) == 2
    for panel in panels:
        shown = {value.signal: value.numbers for value in panel.values}
        assert [shown[name][0] for name in "ifgoch"] == pytest.approx([v[37] for v in (i, f, g, o, c, h)], abs=2e-5)


def test_the_package_includes_examples_fonts_and_converters(tmp_path):
    run_command(tmp_path, "draw", "char-lstm", "--text", 'say("hi")', "--lang", "ko", "-o", "a.png")
    run_command(tmp_path, "draw", "gru", "--style", "graph", "--theme", "dark", "-o", "a.pdf")
    run_command(tmp_path, "explore", "adder", "-o", "a.html")
    assert PIL.Image.open(tmp_path / "a.png").width >= 1400
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    assert "<script" in (tmp_path / "a.html").read_text(encoding="utf-8")


def compare_whole_model(directory, model):
    arguments = ["compare", model, "--input", model.with_name("x.npy"), "--input-at", "model", "-o", "a.svg"]
    environment = {name: value for name, value in os.environ.items() if name != "KERAS_BACKEND"}
    return subprocess.run([*COMMAND, *arguments], cwd=directory, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("model", MODELS, ids=lambda path: path.name)
def test_framework_evaluates_upstream_layers(tmp_path, model):
    for module in ("h5py", "keras", "torch") if model.suffix == ".keras" else ("onnxruntime",):
        if not find_spec(module):
            pytest.skip(f"needs {module}")
    result = compare_whole_model(tmp_path, model)
    assert result.returncode == 0, result.stderr
    panels = read_figure((tmp_path / "a.svg").read_text(encoding="utf-8")).panels
    expected = np.load(model.with_suffix(".expected.npy")).reshape(6, -1)[-1]
    assert len(panels) == 2
    for panel in panels:
        assert next(v.numbers for v in panel.values if v.signal == "h") == pytest.approx(expected, abs=2e-5)


@pytest.mark.skipif(not installed, reason="needs an installation without optional libraries")
@pytest.mark.parametrize("model", MODELS, ids=lambda path: path.name)
def test_a_missing_library_is_reported_with_a_hint(tmp_path, model):
    result = compare_whole_model(tmp_path, model)
    assert result.returncode != 0
    assert re.match(r"Error: .*(pip install|Python 3\.14)", result.stderr), result.stderr
