"""A cell wired for a task, with the wiring read back from the SVG."""

import numpy as np
import pytest
from network_reading import get_coordinates, list_all_faults, list_nodes, list_used_outputs, read_edges
from readback import read_figure

import lstm_diagrams as ld

TASKS = ("many-to-one", "many-to-many", "generate", "encoder-decoder")


def read_network(subject, **options):
    return read_figure(ld.network(subject, **options).to_svg())


def list_cell_steps(figure):
    return sorted({get_coordinates(node)[2] for node in list_nodes(figure, "cell")})


def list_feedback_steps(figure):
    return {(a[3], b[3]) for a, _, b in read_edges(figure) if a and b and (a[0], b[0]) == ("output", "input")}


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_many_to_one_reads_each_directions_final_state(count):
    figure = read_network("lstm", task="many-to-one", bidirectional=True, depth=2, unroll=count)
    assert list_used_outputs(figure) == {("forward", count - 1), ("backward", 0)}
    assert len(list_nodes(figure, "downstream")) == len(list_nodes(figure, "output")) == 1


@pytest.mark.parametrize("options", [{"subject": "gru", "task": "many-to-many"}, {"subject": "elman"}])
def test_bidirectional_network_has_one_output_layer_per_step(options):
    edges = read_edges(read_network(**options, bidirectional=True, text="a b c"))
    layer_inputs = [(a[0], a[3], b[3]) for a, _, b in edges if b and b[0] == "downstream"]
    assert sorted(layer_inputs) == [("concat", step, step) for step in range(3)]


def test_generate_feeds_each_prediction_to_the_next_input():
    assert list_feedback_steps(read_network("lstm", task="generate", unroll=3)) == {(0, 1), (1, 2)}


def test_encoder_passes_every_state_to_the_decoder_and_has_no_output():
    figure = read_network("lstm", task="encoder-decoder", depth=2, unroll=2)
    transfers = {(a[1], signal, b[1]) for a, signal, b in read_edges(figure) if a and b and (a[3], b[3]) == (1, 2)}
    assert transfers == {(layer, state, layer) for layer in (0, 1) for state in "ch"}
    assert list_used_outputs(figure) == {("forward", 2), ("forward", 3)}
    assert list_feedback_steps(figure) == {(2, 3)}


def test_no_wire_crosses_an_ellipsis():
    figure = read_network("lstm", task="many-to-one", bidirectional=True, text=" ".join("abcdefghijkl"))
    assert list_cell_steps(figure) == [0, 1, 2, 10, 11]
    assert "7 more" in [label.text for label in figure.outside.labels]
    assert {abs(a[3] - b[3]) for a, _, b in read_edges(figure) if a and b and a[0] == b[0] == "cell"} == {1}


def test_selected_steps_include_the_step_that_feeds_the_output():
    figure = read_network("rnn", task="many-to-one", input=np.ones((20, 2)), steps="4:6")
    assert list_cell_steps(figure) == [4, 5, 19]
    assert list_used_outputs(figure) == {("forward", 19)}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    ("name", "options"),
    [("lstm", {"depth": 2}), ("jordan", {"lang": "ja"}), ("slstm", {"text": "a b c d e f g h i j", "lang": "ko"})],
)
def test_task_figures_have_no_overlaps(task, name, options):
    assert list_all_faults(ld.network(name, task=task, **options).to_svg()) == []


@pytest.mark.parametrize("options", [{"bidirectional": True}, {"input": "1;2"}, {"folded": True}])
def test_generate_rejects_options_that_contradict_feedback(options):
    with pytest.raises(ld.Error, match="generate"):
        ld.network("lstm", task="generate", **options)


def test_focus_fades_every_wire_of_other_signals():
    (placed,) = ld.network("lstm", unroll=3, depth=2, focus="memory").diagrams
    assert {wire.signals[0] for wire in placed.diagram.wires if not wire.faded_signals} == {"c", "c[t-1]"}
    assert not any(wire.faded_signals for wire in placed.diagram.wires if wire.signals[0].startswith("c"))
    with pytest.raises(ld.Error, match="Focus on one of: c, h, x"):
        ld.network("lstm", focus="forget")
