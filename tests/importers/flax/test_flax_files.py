"""Flax's cells compute what Flax 0.12 computed from the same parameters, which tests/flax_files/expected.npz holds."""

from pathlib import Path

import msgpack
import numpy as np
import pytest

import lstm_diagrams as ld
from lstm_diagrams.common.errors import Error

DIRECTORY = Path(__file__).parents[2] / "flax_files"
EXPECTED = dict(np.load(DIRECTORY / "expected.npz"))


def read_tree(name):
    def decode_array(_, data):
        shape, dtype, buffer = msgpack.unpackb(data)
        return np.frombuffer(buffer, dtype).reshape(shape)

    return msgpack.unpackb((DIRECTORY / f"{name}.msgpack").read_bytes(), ext_hook=decode_array)


def assert_output(model, name):
    np.testing.assert_allclose(model.run(EXPECTED["x"])["h"], EXPECTED[name], atol=1e-5)


@pytest.mark.parametrize("name", sorted(EXPECTED.keys() - {"x"}))
def test_loaded_file_matches_the_flax_output(name):
    options = {"relu_lstm": {"activation": "relu"}, "stack": {"rnn": "LSTMCell+GRUCell"}}.get(name, {})
    assert_output(ld.load(DIRECTORY / f"{name}.msgpack", **options), name)


@pytest.mark.parametrize("name", ["lstm", "gru", "bidirectional", "nnx_lstm", "nnx_gru"])
def test_parameter_dict_matches_the_flax_output(name):
    assert_output(ld.load(read_tree(name)), name)


def test_inner_and_flattened_parameter_dicts_are_loaded():
    cell = read_tree("lstm")["params"]["cell"]
    assert_output(ld.load(cell), "lstm")
    flattened = {f"rnn/{layer}/{key}": array for layer, arrays in cell.items() for key, array in arrays.items()}
    assert_output(ld.load(flattened), "lstm")


@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_cell_has_the_equations_and_parameters_of_the_catalogue(name):
    trace = ld.load(DIRECTORY / f"{name}.msgpack").run(EXPECTED["x"])
    assert set(trace.model.weights) == set(ld.load(name).weights)
    assert f"Weights only: {name}.msgpack was read as a standard Flax {name.upper()}Cell" in str(trace.caveats[0])


def test_multiple_cells_require_a_selection():
    with pytest.raises(Error, match=r"2 recurrent modules.*GRUCell_0"):
        ld.load(DIRECTORY / "stack.msgpack")
    with pytest.raises(Error, match=r"has 4 outputs.*takes 2 inputs"):
        ld.load(DIRECTORY / "stack.msgpack", rnn="GRUCell+LSTMCell")


def test_truncated_file_is_reported(tmp_path):
    content, path = (DIRECTORY / "gru.msgpack").read_bytes(), tmp_path / "gru.msgpack"
    for length in range(2, len(content), 37):
        path.write_bytes(content[:length])
        with pytest.raises(Error, match=r"gru.msgpack: the file is truncated"):
            ld.load(path)


def test_gates_of_different_shapes_are_reported():
    tree = read_tree("lstm")
    tree["params"]["cell"]["if"]["kernel"] = np.zeros((2, 4), np.float32)
    with pytest.raises(Error, match="expected one kernel shape for all gates"):
        ld.load(tree)
