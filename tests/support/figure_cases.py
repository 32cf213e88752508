"""The cells, styles and runs that the tests of cell figures share."""

import numpy as np
from catalogue_names import CLASSIC_CELLS
from readback import read_figure

import lstm_diagrams as ld

STYLES = ("olah", "paper")


CATALOGUE = CLASSIC_CELLS


def run_random_input(subject, units=3, steps=4, **options):
    sized = {} if subject == "adder" else {"hidden_size": units}
    model = ld.load(subject, **sized, **options)
    return model.run(np.random.default_rng(1).normal(size=(steps, model.input_size or 6)))


def read_node_centres(svg):
    boxes = {node.signal: node.box for node in read_figure(svg).panels[0].nodes}
    return {signal: ((a + c) / 2, (b + d) / 2) for signal, (a, b, c, d) in boxes.items()}
