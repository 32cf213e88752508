"""The built-in cells, split by the parts of the equation language that they use."""

from lstm_diagrams.equations.cell_file import list_built_in_cells

# These use matrix signals, images, blocks, norms or declared parameters.
MODERN_CELLS = [
    "convlstm",
    "deltanet",
    "gated-deltanet",
    "gla",
    "linear-attention",
    "lstm-layernorm",
    "mamba",
    "mamba2",
    "mlstm",
    "rg-lru",
    "rwkv4",
]
CLASSIC_CELLS = [name for name in list_built_in_cells() if name not in MODERN_CELLS]  # with the example "adder"
