"""Pack a trace's numbers for a page, at the precision at which the page shows them.

A value is stored as the index of its text, so the page rounds nothing itself and cannot differ from a still figure.
"""

import base64
import math
from functools import partial
from typing import Any

import numpy as np

from lstm_diagrams.diagram.precision import Indices, tabulate_texts
from lstm_diagrams.runtime.layers import Array
from lstm_diagrams.styling.render_context import format_value


def pack_indices(indices: Indices) -> dict[str, Any]:
    """Bit-pack the non-negative `indices` at the bit width of the largest, least significant bit first."""
    bit_count = int(indices.max(initial=0)).bit_length()
    octets = indices.astype("<u4").reshape(-1, 1).view(np.uint8)
    bits = np.unpackbits(octets, axis=1, bitorder="little")[:, :bit_count]
    encoded = base64.b64encode(np.packbits(bits, bitorder="little").tobytes()).decode()
    return {"length": indices.size, "bits": bit_count, "base64": encoded}


def pack_signal(values: Array, strip_limit: float) -> dict[str, Any]:
    """Encode `values` as a text table and packed indices. Add higher-precision `barValues` if `strip_limit` < 1."""
    extra_digits = max(0, -math.floor(math.log10(strip_limit)))
    pairs, codes = tabulate_texts(
        values.ravel(), lambda value: (format_value(value), format_value(value, extra_digits=extra_digits))
    )
    texts, bar_values = (" ".join(column) for column in zip(*pairs, strict=True))
    return {"texts": texts, "barValues": bar_values if extra_digits else None, "codes": pack_indices(codes)}


def pack_operands(extra_digits: Indices, operands: dict[str, Array]) -> dict[str, Any]:
    """Encode an equation's operands where it prints them with extra digits, in the order of `isRefined`."""
    refined = np.flatnonzero(extra_digits)
    table, counts = np.stack([values[refined] for values in operands.values()], axis=1), extra_digits[refined]
    codes, code_by_text = np.zeros(table.shape, np.intp), dict[str, int]()
    for count in np.unique(counts).tolist():
        texts, indices = tabulate_texts(table[counts == count], partial(format_value, extra_digits=count))
        codes[counts == count] = np.array([code_by_text.setdefault(text, len(code_by_text)) for text in texts])[indices]
    return {
        "operands": list(operands),
        "isRefined": pack_indices(np.sign(extra_digits)),
        "texts": " ".join(code_by_text),
        "codes": pack_indices(codes),
    }
