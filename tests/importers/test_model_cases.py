"""Every saved model under tests/models matches its framework's output."""

import json
from pathlib import Path

import numpy as np
import pytest

from lstm_diagrams.common.option_validation import validate_options
from lstm_diagrams.importers.loader import list_modules, load_model

CASES = sorted(path.parent for path in (Path(__file__).parents[1] / "models").glob("*/case.json"))


def test_all_three_frameworks_have_cases():
    assert {case.name[:4] for case in CASES} == {"kera", "onnx", "torc"}


@pytest.mark.parametrize("directory", CASES, ids=lambda directory: directory.name)
def test_model_case_matches_its_framework_output(directory):
    case = json.loads((directory / "case.json").read_text())
    if directory.name.startswith("onnx"):
        pytest.importorskip("onnx")
    if directory.name.startswith("keras"):
        pytest.importorskip("h5py")
    options = validate_options("load", case["options"]).model
    model = load_model(directory / case["model"], options)
    trace = model.run(np.load(directory / "x.npy"))
    expected = np.load(directory / "expected.npz")
    quantized = "h_dequantized" in expected
    np.testing.assert_allclose(trace["h"], expected["h_dequantized" if quantized else "h"], rtol=0, atol=2e-5)
    assert model.is_approximate == quantized
    assert all(found.summary for found in list_modules(directory / case["model"], options))
    if "c_last" in expected and not quantized:
        directions = ["backward" if item.is_backward else "forward" for item in model.layers[-1].directions]
        ends = [trace.select(direction=way)["c"][0 if way == "backward" else -1] for way in directions]
        np.testing.assert_allclose(np.concatenate(ends), expected["c_last"].ravel(), rtol=0, atol=2e-5)
