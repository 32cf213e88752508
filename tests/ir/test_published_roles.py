"""The roles of published cells are those that their papers describe, and no signal gets an unproven one."""

from pathlib import Path

import pytest
from catalogue_names import MODERN_CELLS

import lstm_diagrams as ld
from lstm_diagrams.equations.cell_file import read_built_in_cell, read_cell_file
from lstm_diagrams.ir.roles import find_main_memory, find_roles

CELL_DIRECTORY = Path(__file__).parent / "cells"
LSTM = "f=forget i=input o=output g=candidate"
ATTENTION = "q=query k=key v=value"
CATALOGUE_ROLES = {
    "convlstm": LSTM,
    "lstm-layernorm": LSTM,
    "deltanet": f"{ATTENTION} beta=write_strength",
    "gated-deltanet": f"{ATTENTION} beta=write_strength alpha=decay delta=step_size",
    "gla": f"{ATTENTION} alpha=forget",
    "linear-attention": f"{ATTENTION} z=normaliser",
    "mamba": "B=key C=query delta=step_size A_bar=decay",
    "mamba2": "B=key C=query v=value delta=step_size a=decay",
    "mlstm": f"{ATTENTION} i=input f=forget o=output n=normaliser m=stabiliser",
    "rg-lru": "r=gate i=input a=decay",
    "rwkv4": "r=output k=key v=value b=normaliser",
}
FILE_ROLES = {
    "aaren": "s=key v=value m=stabiliser c=normaliser",
    "antisymmetric": "z=input",
    "brc": "c=update",
    "fast-weights": "",
    "gru-d": "gamma=decay z=update r=reset n=candidate",
    "hawk": "r=gate i=input a=decay",
    "hgrn": "f=forget u=candidate g=output",
    "hgrn2": "f=forget i=value o=query",
    "longhorn": "q=query k=key beta=gate",
    "lru": "lam=decay",
    "ltc": "",
    "mamba-vector": "delta=step_size a=decay",
    "mamba-zoh": "B=key C=query a=decay delta=step_size",
    "mogrifier": LSTM,
    "nested": "i=gate f=gate o=output j=input k=forget q=output",
    "on-lstm": "f=gate i=gate o=output g=candidate mf=gate mi=gate w=gate ff=forget ii=input",
    "ur-lstm": "f=gate r=gate g=forget o=output u=candidate",
    "phased-lstm": f"{LSTM} k=update",
    "retnet": f"{ATTENTION} g=output",
    "rglru": "r=gate i=input a=decay",
    "rhn": "g=candidate a=update k=candidate d=update",
    "rwkv4": "r=output k=key v=value d=normaliser",
    "rwkv6": "r=query k=key v=value w=decay",
    "rwkv7": "r=query k=key v=value w=decay a=write_strength",
    "star": "k=gate",
    "t-lstm": LSTM,
    "titans": f"{ATTENTION} alpha=forget eta=gate theta=write_strength",
    "ttt-linear": f"{ATTENTION} eta=write_strength",
}


def parse_roles(text):
    return dict(pair.split("=") for pair in text.split())


def list_named_roles(cell):
    roles = {name: find_roles(cell).get_role(name) for name in cell.equations}
    return {name: role for name, role in roles.items() if role not in (None, "memory", "hidden")}


@pytest.mark.parametrize("name", MODERN_CELLS)
def test_catalogue_cell_has_the_roles_of_its_paper_in_any_equation_order(name):
    cell = read_built_in_cell(name).cell
    reordered = ld.Cell.from_equations("\n".join(reversed(str(cell).splitlines())), output=cell.output)
    assert list_named_roles(cell) == list_named_roles(reordered) == parse_roles(CATALOGUE_ROLES[name])
    assert ld.explain(reordered).variant["id"] == name


@pytest.mark.parametrize("path", sorted(CELL_DIRECTORY.glob("*.toml")), ids=lambda path: path.stem)
def test_published_cell_has_only_proven_roles(path):
    cell = read_cell_file(path).cell
    assert list_named_roles(cell) == parse_roles(FILE_ROLES[path.stem])
    assert cell.constant_signals.isdisjoint(find_roles(cell).gates)


def test_gates_on_the_input_and_on_the_inputs_of_gates_are_not_reset_gates():
    roles = find_roles(read_cell_file(CELL_DIRECTORY / "mogrifier.toml").cell)
    assert roles.gates["sigmoid(V_u @ h[t-1])"] == roles.gates["sigmoid(V_v @ u)"] == "gate"


@pytest.mark.parametrize(
    ("write", "read", "expected"),
    [
        ("outer(a, c)", "S @ q", "a=value c=key q=query"),
        ("outer(a, c)", "S.T @ q", "a=key c=value q=query"),
        ("a @ c.T", "q @ S", "a=key c=value q=query"),
        ("outer(a, c)", "S @ q + S.T @ q", ""),
        ("outer(a, a)", "S @ q + c", "q=query"),
    ],
)
def test_key_is_the_factor_whose_axis_is_contracted_by_reads(write, read, expected):
    cell = ld.Cell.from_equations(f"a = W_a @ x\nc = W_c @ x\nq = W_q @ x\nS = S[t-1] + {write}\nh = {read}")
    assert list_named_roles(cell) == parse_roles(expected)


@pytest.mark.parametrize("update", ["h[t-1] + z * (n - h[t-1])", "n + z * (h[t-1] - n)"])
def test_interpolation_written_as_a_difference_has_an_update_gate(update):
    cell = ld.Cell.from_equations(f"z = sigmoid(W_z @ x)\nn = tanh(W_n @ x)\nh = {update}")
    assert list_named_roles(cell) == {"z": "update", "n": "candidate"}


def test_memory_is_detected_through_normalisation():
    layers = "".join(f"{name} = sigmoid(W_{name} @ x + U_{name} @ h[t-1])\n" for name in "fio")
    update = "g = tanh(W_g @ x)\nc = p * layer_norm(f * c[t-1] + i * g) + b\nh = o * tanh(c)"
    assert list_named_roles(ld.Cell.from_equations(layers + update)) == parse_roles(LSTM)


@pytest.mark.parametrize(("name", "expected"), [("mlstm", "C"), ("linear-attention", "S"), ("rwkv4", "a")])
def test_main_memory_is_not_the_normaliser(name, expected):
    assert find_main_memory(read_built_in_cell(name).cell) == expected
