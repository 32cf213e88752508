"""Print cells as equations, and rename their signals at random."""

from random_cells import shuffle_and_rename

from lstm_diagrams.equations.lowering import parse_cell
from lstm_diagrams.ir.printer import format_equation


def format_cell_equations(cell):
    return "\n".join(format_equation(cell, name) for name in cell.equations)


def rename_cell_randomly(cell, seed):
    equations, output, renaming = shuffle_and_rename(format_cell_equations(cell), seed, cell.output)
    return parse_cell(equations, output=output), renaming
