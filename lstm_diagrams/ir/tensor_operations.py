"""The rows of the table of operations that combine entries: products, norms, reductions and rearrangements."""

from typing import Any

from lstm_diagrams.ir.convolution import convolve, convolve_transposed
from lstm_diagrams.ir.operation_spec import Operation


def _multiply_matrix_vector(np: Any, matrix: Any, v: Any) -> Any:
    """Return `matrix @ v`, as a single matrix product if `matrix` is unbatched, keeping the sample axis contiguous."""
    if matrix.ndim > 2:
        return np.matvec(matrix, v)
    return v @ matrix.T if v.ndim <= 2 else (matrix @ v.mT).mT


def _multiply_outer(a: Any, b: Any) -> Any:
    return a[..., :, None] * b[..., None, :]


def _sum_units(v: Any) -> Any:
    return v.sum(axis=-1, keepdims=True)


def _average_units(v: Any) -> Any:
    return _sum_units(v) / v.shape[-1]


def _centre_units(v: Any) -> Any:
    return v - _average_units(v)


def _compute_rms(np: Any, v: Any, epsilon: float) -> Any:
    return np.sqrt(_average_units(v * v) + epsilon)


def _normalise_rms(np: Any, v: Any, epsilon: float) -> Any:
    return v / _compute_rms(np, v, epsilon)


def _differentiate_rms_norm(np: Any, up: Any, v: Any, y: Any, epsilon: float) -> Any:
    return (up - y * _average_units(up * y)) / _compute_rms(np, v, epsilon)


def _index_chunk(v: Any, count: float, index: float, rank: int) -> tuple[Any, ...]:
    """Return the NumPy index of chunk `index` along the first axis of a signal that has `rank` axes."""
    length = v.shape[-rank] // int(count)
    return ..., slice(int(index) * length, int(index + 1) * length), *[slice(None)] * (rank - 1)


def _differentiate_chunk(np: Any, up: Any, v: Any, y: Any, count: float, index: float, rank: int) -> Any:
    gradient = np.zeros(up.shape[:-rank] + v.shape[-rank:], up.dtype)
    gradient[_index_chunk(v, count, index, rank)] = up
    return gradient


def _broadcast_signal(np: Any, v: Any, rank: int, *shape: int) -> Any:
    """Align `v`, a signal that has `rank` axes, with the first axes of `shape`, and repeat it to that shape."""
    return np.broadcast_to(v.reshape(v.shape + (1,) * (len(shape) - rank)), v.shape[:-rank] + shape)


def _differentiate_broadcast(np: Any, up: Any, v: Any, y: Any, rank: int, *shape: int) -> Any:
    repeated = tuple(axis - len(shape) for axis in range(len(shape)) if axis >= rank or v.shape[axis - rank] == 1)
    return up.sum(axis=repeated).reshape(up.shape[: -len(shape)] + v.shape[-rank:])


def _define_convolution(latex: str, keeps_size: bool, latex_template: str = "") -> Operation:
    """Return a convolution `Operation` whose settings are the strides, then the dilations, of the spatial axes."""
    return Operation(
        latex,
        lambda np, kernel, v, *settings: convolve(np, kernel, v, settings, keeps_size),
        (None, lambda np, up, kernel, v, y, *settings: convolve_transposed(np, kernel, up, v, settings, keeps_size)),
        latex_template=latex_template,
        mixes_units=True,
        negating_operands=(0,),
    )


_EPSILON_RULE = (lambda epsilon: epsilon >= 0, "epsilon must not be negative.")

# In a derivative, `up` is the upstream gradient and `y` the result.
TENSOR_OPERATIONS = {
    "matvec": Operation(
        r"\cdot",
        _multiply_matrix_vector,
        (
            lambda np, up, matrix, v, y: _multiply_outer(up, v),
            lambda np, up, matrix, v, y: up.dot(matrix) if matrix.ndim == 2 else np.vecmat(up, matrix),
        ),
        signature="ij,j->i",
        syntax="matrix_product",
        mixes_units=True,
        negating_operands=(0,),
    ),
    "matmul": Operation(
        r"\cdot",
        lambda np, a, b: a @ b,
        (lambda np, up, a, b, y: up @ b.mT, lambda np, up, a, b, y: a.mT @ up),
        signature="ij,jk->ik",
        syntax="matrix_product",
        mixes_units=True,
    ),
    "outer": Operation(
        r"\mathrm{outer}",
        lambda np, a, b: _multiply_outer(a, b),
        (lambda np, up, a, b, y: np.matvec(up, b), lambda np, up, a, b, y: np.vecmat(a, up)),
        signature="i,j->ij",
        latex_template=r"#1\,#2^{\top}",
        mixes_units=True,
    ),
    "dot": Operation(
        r"\mathrm{dot}",
        lambda np, a, b: np.vecdot(a, b)[..., None],
        (lambda np, up, a, b, y: up * b, lambda np, up, a, b, y: up * a),
        signature="i,i->1",
        latex_template=r"#1^{\top}#2",
        mixes_units=True,
    ),
    "transpose": Operation(
        r"\top",
        lambda np, v: v.mT,
        (lambda np, up, v, y: up.mT,),
        signature="ij->ji",
        syntax="transpose",
        latex_template=r"#1^{\top}",
        mixes_units=True,
    ),
    "row": Operation(
        r"\top",
        lambda np, v: v[..., None, :],
        (lambda np, up, v, y: up[..., 0, :],),
        signature="i->1i",
        syntax="transpose",
        latex_template=r"#1^{\top}",
        mixes_units=True,
    ),
    "layer_norm": Operation(
        r"\mathrm{LN}",
        lambda np, v, epsilon: _normalise_rms(np, _centre_units(v), epsilon),
        (lambda np, up, v, y, epsilon: _differentiate_rms_norm(np, _centre_units(up), _centre_units(v), y, epsilon),),
        {"epsilon": 1e-5},
        _EPSILON_RULE,
        signature="i->i",
        mixes_units=True,
        nan_cause="a variance of zero with an epsilon of zero",
    ),
    "rms_norm": Operation(
        r"\mathrm{RMSNorm}",
        _normalise_rms,
        (_differentiate_rms_norm,),
        {"epsilon": 1e-5},
        _EPSILON_RULE,
        signature="i->i",
        mixes_units=True,
        nan_cause="a zero vector with an epsilon of zero",
    ),
    "l2_norm": Operation(
        r"\mathrm{L2Norm}",
        lambda np, v, epsilon: v / np.sqrt(_sum_units(v * v) + epsilon),
        (lambda np, up, v, y, epsilon: (up - y * _sum_units(up * y)) / np.sqrt(_sum_units(v * v) + epsilon),),
        {"epsilon": 1e-6},
        _EPSILON_RULE,
        signature="i->i",
        mixes_units=True,
        nan_cause="a zero vector with an epsilon of zero",
    ),
    "sum": Operation(
        r"\mathrm{sum}",
        lambda np, v: _sum_units(v),
        (lambda np, up, v, y: up * np.ones_like(v),),
        signature="i->1",
        mixes_units=True,
    ),
    "mean": Operation(
        r"\mathrm{mean}",
        lambda np, v: _average_units(v),
        (lambda np, up, v, y: up * np.ones_like(v) / v.shape[-1],),
        signature="i->1",
        mixes_units=True,
    ),
    "cumsum": Operation(
        r"\mathrm{cumsum}",
        lambda np, v: v.cumsum(axis=-1),
        (lambda np, up, v, y: up[..., ::-1].cumsum(axis=-1)[..., ::-1],),
        signature="i->i",
        mixes_units=True,
    ),
    "chunk": Operation(
        r"\mathrm{chunk}",
        lambda np, v, count, index, rank: v[_index_chunk(v, count, index, rank)],
        (_differentiate_chunk,),
        {"n": None, "j": None},
        (lambda n, j: n.is_integer() and j.is_integer() and 0 <= j < n, "n and j must be integers with 0 ≤ j < n."),
        signature="i...->j...",
        length_divisor=lambda count, index: int(count),
        mixes_units=True,
    ),
    "conv": _define_convolution(r"\mathrm{conv}", keeps_size=True, latex_template=r"#1 \ast #2"),
    "conv_valid": _define_convolution(r"\mathrm{conv}_{\mathrm{valid}}", keeps_size=False),
    "broadcast": Operation("", _broadcast_signal, (_differentiate_broadcast,), syntax="literal", mixes_units=True),
}
