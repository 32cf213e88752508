"""`explain` and `list`."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from cell_text import format_cell_equations
from random_cells import generate_random_equations
from safetensors.numpy import save_file

import lstm_diagrams as ld
from lstm_diagrams.analysis.parameter_count import format_parameter_formula, substitute_widths
from lstm_diagrams.equations.cell_file import list_built_in_cells, read_built_in_cell

MODELS = Path(__file__).parents[1] / "models"
LSTMS = {"lstm", "lstm-coupled", "lstm-lee", "lstm-peephole", "lstm-projected", "slstm", "convlstm", "lstm-layernorm"}


def write_cell_file(tmp_path, equations, more=""):
    path = tmp_path / "mine.toml"
    path.write_text(f'equations = """\n{equations}\n"""\n{more}', encoding="utf-8")
    return path


def edit_equations(name, **lines):
    """A catalogue cell with some equations replaced, or left out where they are empty."""
    old = dict(line.split(" = ") for line in format_cell_equations(read_built_in_cell(name).cell).splitlines())
    return "\n".join(f"{signal} = {right}" for signal, right in (old | lines).items() if right)


def create_torch_lstm(prefix, inputs, units, blocks=4):
    rows = blocks * units
    shapes = {"weight_ih": (rows, inputs), "weight_hh": (rows, units), "bias_ih": rows, "bias_hh": rows}
    return {f"{prefix}.{key}_l0": np.full(shape, 0.1, np.float32) for key, shape in shapes.items()}


def test_parameter_count_of_an_lstm_with_64_units_and_128_inputs():
    answer = ld.explain("lstm", hidden_size=64, input_size=128)
    assert "4n(n + d + 1) = 4 × 64 × (64 + 128 + 1) = 49,408" in answer
    assert "c = f * c[t-1] + i * g" in answer
    assert re.search("f +forget gate", answer)
    assert repr(answer) == str(answer)
    data = json.loads(ld.explain("lstm", hidden_size=64, input_size=128, json=True))
    assert data == answer.data == pickle.loads(pickle.dumps(answer)).data
    assert (data["is_lstm"], data["parameters"]) == (True, 49_408)
    assert data["gates"] == answer.gates == {"f": "forget", "i": "input", "o": "output"}


def test_parameters_are_counted_for_cell_above_evaluation_limit():
    assert ld.explain("lstm", hidden_size=8192, input_size=8192).parameters == 4 * 8192 * (2 * 8192 + 1)


@pytest.mark.parametrize("subject", [*list_built_in_cells(), *range(20)])
def test_parameter_count_and_formula_match_weight_sizes(tmp_path, subject):
    constrained_sizes = {"adder": {}, **{name: {"hidden_size": 5} for name in ("convlstm", "mamba", "rg-lru")}}
    sizes = constrained_sizes.get(subject, {"hidden_size": 5, "input_size": 7})
    subject = subject if isinstance(subject, str) else write_cell_file(tmp_path, generate_random_equations(subject))
    count = sum(array.size for array in ld.load(subject, **sizes).layers[0].directions[0].weights.values())
    (layer,) = ld.explain(subject, **sizes).layers
    assert layer["parameters"] == count
    assert eval(substitute_widths(layer["formula"], layer["widths"]).replace("×", "*").replace("^", "**")) == count


def test_parameter_formulas_match_reference_formulas(tmp_path):
    formulas = {
        name: format_parameter_formula(read_built_in_cell(name).cell) for name in ("rnn", "gru-cho", "lstm-peephole")
    }
    assert list(formulas.values()) == ["n(n + d + 1)", "3n(n + d + 1)", "4n(n + d + 1) + 3n"]
    narrow = ld.explain(
        write_cell_file(tmp_path, edit_equations("lstm-projected"), "[sizes]\nh = 2"), hidden_size=6, input_size=4
    )
    assert "4n(m + d + 1) + mn = 4 × 6 × (2 + 4 + 1) + 2 × 6 = 180" in narrow


@pytest.mark.parametrize("name", list_built_in_cells())
def test_built_in_cells_are_classified_as_lstm_or_not(name):
    answer = ld.explain(name)
    assert answer.is_lstm == (name in LSTMS) == all(point["holds"] for point in answer.points)
    assert ("It lacks" in answer) != answer.is_lstm


GATE = "sigmoid(W_{0} @ x + U_{0} @ h[t-1] + V_{0}f @ f[t-1] + V_{0}i @ i[t-1] + V_{0}o @ o[t-1] + b_{0})"


@pytest.mark.parametrize(
    ("variant", "lines", "lacks"),
    [
        ("NIG", {"i": "", "c": "f * c[t-1] + g"}, ["an input gate"]),
        ("NIG", {"i": "1"}, ["an input gate"]),
        ("NFG", {"f": "", "c": "c[t-1] + i * g"}, ["a forget gate"]),
        ("NOG", {"o": "", "h": "tanh(c)"}, ["an output gate"]),
        ("NIAF", {"g": "W_g @ x + U_g @ h[t-1] + b_g"}, []),
        ("NOAF", {"h": "o * c"}, []),
        ("CIFG", {"f": "1 - i"}, []),
        ("CIFG", {"f": "", "c": "(1 - i) * c[t-1] + i * g"}, []),
        ("FGR", {gate: GATE.format(gate) for gate in "fio"}, []),
    ],
)
def test_greff_variants_are_identified(tmp_path, variant, lines, lacks):
    answer = ld.explain(write_cell_file(tmp_path, edit_equations("lstm-peephole", **lines)))
    assert re.findall(r"Greff's (\w+)", " ".join(answer.changes)) == [variant]
    assert (answer.lacks, answer.is_lstm) == (lacks, not lacks)


@pytest.mark.parametrize(
    ("lines", "lacks"),
    [
        ({"h": "o * tanh(V @ c)"}, ["an output gate"]),
        ({"h": "o * g + tanh(c)"}, ["an output gate"]),
        ({"h": "o + tanh(c)"}, ["an output gate"]),
        ({"h": "tanh(c)", "y": "o * tanh(c)"}, ["an output gate"]),
        ({"h": "tanh(o * c)"}, []),
        ({"h": "o * tanh(p * c + b)"}, []),
        ({"f": "tanh(W_f @ x)"}, ["a forget gate"]),
        ({"f": "", "c": "0.9 * c[t-1] + i * g"}, ["a forget gate"]),
        ({"c": "f * (c[t-1] + i * g)"}, []),
        ({"kept": "f * c[t-1]", "new": "i * g", "c": "new + kept", "s": "tanh(c)", "h": "s * o"}, []),
        ({"i": "", "g": "tanh(W_g @ x + U_g @ (f * h[t-1]))", "c": "f * c[t-1] + g"}, ["an input gate"]),
        ({"c": "f * c[t-1] + g", "d": "d[t-1] + i * g", "h": "o * tanh(c) + d"}, ["an input gate"]),
        ({k: f"sigmoid(W_{k} @ x)" for k in "fio"} | {"g": "tanh(W_g @ x)"}, ["a layer that reads x and h[t-1]"]),
        ({k: f"sigmoid(W_{k} @ x)" for k in "fio"} | {"g": "tanh((W_g @ x) * (U_g @ h[t-1]))"}, []),
    ],
)
def test_non_lstm_report_lists_missing_components(tmp_path, lines, lacks):
    assert ld.explain(write_cell_file(tmp_path, edit_equations("lstm", **lines))).lacks == lacks


@pytest.mark.parametrize(
    ("lines", "changes"),
    [
        ({"z": "W @ [x, h[t-1]] + b", "f": "sigmoid(z)", "kept": "f * c[t-1]", "c": "i * g + kept"}, []),
        ({"g": "relu(W @ x + U @ h[t-1])"}, ["relu for tanh in g"]),
        ({"f": "sigmoid(W @ x)"}, ["no h[t-1] in f"]),
        ({"f": "", "c": "i * c[t-1] + i * g"}, ["another equation for c"]),
        ({"f": "", "c": "0.9 * c[t-1] + i * g"}, ["no forget gate", "another equation for c"]),
        ({"h": "W_p @ (o * tanh(c)) + x"}, ["a projection of the output", "another equation for h"]),
        (
            {"d": "sigmoid(W @ x)", "g": "tanh(U @ (d * h[t-1]) + W_g @ x)", "h": "o * tanh(c) + W_skip @ x"},
            ["a further gate, d", "d * h[t-1] in g", "the term W_skip @ x in h"],
        ),
    ],
)
def test_all_differences_are_listed_and_no_variant_is_misnamed(tmp_path, lines, changes):
    assert sorted(ld.explain(write_cell_file(tmp_path, edit_equations("lstm", **lines))).changes) == sorted(changes)


def test_second_bias_of_a_keras_file_is_not_attributed_to_pytorch():
    pytest.importorskip("h5py")
    answer = ld.explain(MODELS / "keras2_cudnngru/model.h5")
    assert "second bias" in answer
    assert "PyTorch" not in answer


@pytest.mark.parametrize("update", ["f * tanh(c[t-1]) + i * g", "f * (V @ c[t-1]) + i * g", "f * h[t-1] + i * g"])
def test_state_passed_through_an_activation_or_matrix_is_not_a_memory(tmp_path, update):
    assert "a memory apart from h" in ld.explain(write_cell_file(tmp_path, edit_equations("lstm", c=update))).lacks


def test_lstm_with_an_output_layer_is_recognised(tmp_path):
    assert ld.explain(write_cell_file(tmp_path, edit_equations("lstm", y="softmax(V @ h + b)"), 'output = "y"')).is_lstm


def test_pytorch_count_includes_the_second_bias_and_excludes_the_embedding(tmp_path):
    path = tmp_path / "model.safetensors"
    save_file(create_torch_lstm("rnn", 128, 64) | {"embedding.weight": np.ones((100, 128), np.float32)}, path)
    answer = ld.explain(path)
    assert (answer.is_lstm, answer.parameters, answer.embedding["parameters"]) == (True, 49_664, 12_800)
    assert all(words in answer for words in ("second bias", "49,408", "100 × 128 = 12,800", "'rnn'"))


def test_multiple_modules_are_listed_unless_one_is_selected(tmp_path):
    path = tmp_path / "model.safetensors"
    save_file(
        create_torch_lstm("encoder", 3, 5)
        | create_torch_lstm("decoder", 2, 4, 3)
        | create_torch_lstm("plain", 2, 2, 1),
        path,
    )
    answer = ld.explain(path)
    assert re.search(r"encoder +LSTM, 3 → 5 +200 parameters", answer)
    assert re.search(r"decoder +GRU, 2 → 4 +96 parameters", answer)
    assert "rnn=" in answer
    assert "activation=" in answer
    assert json.loads(ld.explain(path, json=True))["is_lstm"] is None
    assert ld.explain(path, rnn="dec").gates == {"r": "reset", "z": "update"}


def test_ambiguous_module_error_names_the_module_and_the_option():
    with pytest.raises(ld.Error, match=r"activation=.*RNN, \d+ → \d+"):
        ld.explain(MODELS / "torch_rnn_relu/model.pt")
    assert "relu(" in ld.explain(MODELS / "torch_rnn_relu/model.pt", activation="relu")


def test_stack_is_counted_in_total_and_described_by_layer():
    path = MODELS / "torch_gru_2layer_bidir/model.pth"
    answer = ld.explain(path, layer=0, direction="backward")
    assert answer.parameters == 2 * 3 * 5 * (4 + 5 + 2) + 2 * 3 * 5 * (10 + 5 + 2)
    assert "Equations of layer 0, backward" in answer
    assert (answer.sizes["x"], ld.explain(path).sizes["x"]) == (4, 10)


def test_sizes_incompatible_with_cell_are_rejected(tmp_path):
    with pytest.raises(ld.Error, match="input_size=9"):
        ld.explain(write_cell_file(tmp_path, edit_equations("lstm"), "[sizes]\nx = 2"), input_size=9)
    with pytest.raises(ld.Error, match="hidden_size=9"):
        ld.explain("adder", hidden_size=9)


def test_catalogue_lists_one_line_per_name():
    listed = ld.catalogue()
    assert {*listed["cells"], *listed["examples"]} == {*list_built_in_cells(), "char-lstm"}
    assert set(listed["languages"]) >= {"en", "ja", "zh-Hans", "zh-Hant", "ko"}
    lines = str(listed).splitlines()
    for entries in listed.values():
        for name, about in entries.items():
            assert sum(line.split(maxsplit=1) == [name, about][: 1 + bool(about)] for line in lines) == 1
    assert all(read_built_in_cell(name).source in about for name, about in listed["cells"].items())
