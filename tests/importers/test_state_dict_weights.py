"""The option `weights` takes a state dict whose keys are the cell's parameter names."""

import numpy as np
import pytest

import lstm_diagrams as ld
from lstm_diagrams.common.errors import Error

WEIGHTS = {"W": np.float32([[1, 2], [0, -1]]), "U": np.float32([[0.5, 0], [1, 0.25]]), "b": np.float32([-1, 0.5])}
X = np.float32([[0.5, 0.25], [-1, 0.5]])


def assert_output(path):
    first = np.tanh(WEIGHTS["W"] @ X[0] + WEIGHTS["b"])
    second = np.tanh(WEIGHTS["W"] @ X[1] + WEIGHTS["U"] @ first + WEIGHTS["b"])
    np.testing.assert_allclose(ld.load("rnn", weights=path).run(X)["h"], [first, second], atol=1e-6)


def save_safetensors(directory, tensors):
    pytest.importorskip("safetensors.numpy").save_file(tensors, path := directory / "cell.safetensors")
    return path


@pytest.mark.parametrize("prefix", ["", "encoder.cell."])
def test_weights_are_loaded_from_a_safetensors_file(prefix, tmp_path):
    tensors = {prefix + name: array for name, array in WEIGHTS.items()}
    assert_output(save_safetensors(tmp_path, tensors | ({"head.weight": X} if prefix else {})))


@pytest.mark.parametrize("is_checkpoint", [False, True])
def test_weights_are_loaded_from_a_pytorch_file(is_checkpoint, tmp_path):
    torch = pytest.importorskip("torch")
    state = torch.nn.ParameterDict({name: torch.tensor(array).bfloat16() for name, array in WEIGHTS.items()})
    content = {"epoch": 3, "model": state.state_dict()} if is_checkpoint else state.state_dict()
    torch.save(content, tmp_path / "cell.pt")
    assert_output(tmp_path / "cell.pt")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["W", "U"], "also needs b"),
        (["W", "U", "b", "b_h"], "unknown key 'b_h'"),
        (["one.W", "one.U", "one.b", "two.W", "two.U", "two.b"], "2 modules have the cell's parameters: one, two"),
        (["weight_ih", "weight_hh"], "no key is one of the cell's parameters.*pass it as the subject"),
    ],
)
def test_mismatched_keys_are_reported(keys, message, tmp_path):
    path = save_safetensors(tmp_path, {key: WEIGHTS.get(key[-1], X) for key in keys})
    with pytest.raises(Error, match=f"cell.safetensors: .*{message}"):
        ld.load("rnn", weights=path)
