"""Arrays with a separate binary exponent, so that a gradient can explode or vanish past the range of float64."""

from typing import Any, NamedTuple

import numpy as np

from lstm_diagrams.runtime.layers import Array

_EXPONENT_STEP = 128  # exponents are multiples of this, so that those of two addends are usually equal
ZERO_EXPONENT = -(2**60)  # the exponent of an all-zero array, below any other


class ExtendedFloat(NamedTuple):
    """`mantissa * 2 ** exponent`: one step with an int, or several with an int64 array of one exponent a step."""

    mantissa: Any
    exponent: Any

    def normalise(self) -> ExtendedFloat:
        """Return the same value with a mantissa near 1."""
        magnitudes = np.abs(self.mantissa)
        if isinstance(self.exponent, int):
            peak = magnitudes.max()
        else:
            peak = magnitudes.max(axis=tuple(range(1, magnitudes.ndim)), keepdims=True)
        shift = (np.frexp(peak)[1].astype(np.int64) + _EXPONENT_STEP // 2) // _EXPONENT_STEP * _EXPONENT_STEP
        exponent = np.where(peak == 0, ZERO_EXPONENT, self.exponent + shift)
        return ExtendedFloat(np.ldexp(self.mantissa, -shift), exponent if exponent.ndim else int(exponent))

    def normalise_if_needed(self) -> ExtendedFloat:
        """Normalise the value of one step if its mantissa is far from 1."""
        squared_norm = np.vdot(self.mantissa, self.mantissa)
        return self if 2.0**-_EXPONENT_STEP < squared_norm < 2.0**_EXPONENT_STEP else self.normalise()

    def add(self, other: ExtendedFloat) -> ExtendedFloat:
        """Return the sum with `other`, which has the same shape."""
        if isinstance(self.exponent, int):
            if self.exponent == other.exponent:
                return ExtendedFloat(self.mantissa + other.mantissa, self.exponent)
        elif np.array_equal(self.exponent, other.exponent):
            return ExtendedFloat(self.mantissa + other.mantissa, self.exponent)
        first, second = self.normalise(), other.normalise()
        exponent = np.maximum(first.exponent, second.exponent)
        mantissa = first.to_float(exponent) + second.to_float(exponent)
        return ExtendedFloat(mantissa, exponent if exponent.ndim else int(exponent))

    def to_float(self, unit_exponent: Any = 0) -> Array:
        """Return the value divided by `2 ** unit_exponent` as float64, which may overflow or underflow."""
        shift = np.minimum(np.maximum(self.exponent - unit_exponent, -4096), 4096).astype(np.int32)
        values: Array = np.ldexp(self.mantissa, shift)
        return values

    def compute_log_norms(self) -> Array:
        """Return log10 of the Euclidean norm of each step."""
        mantissa, exponent = self.normalise()
        norms = np.linalg.norm(mantissa.reshape(len(mantissa), -1), axis=-1)
        log_norms: Array = np.log10(norms) + exponent.ravel() * np.log10(2)
        return log_norms

    def reshape_steps(self, step_shape: tuple[int, ...]) -> ExtendedFloat:
        """Return the value of several steps with each step reshaped to `step_shape`."""
        exponent = self.exponent.reshape(-1, *(1 for _ in step_shape))
        return ExtendedFloat(self.mantissa.reshape(len(exponent), *step_shape), exponent)

    def slice_rows(self, rows: slice) -> ExtendedFloat:
        """Return the steps in `rows`."""
        return ExtendedFloat(self.mantissa[rows], self.exponent[rows])


def concatenate_features(parts: list[ExtendedFloat]) -> ExtendedFloat:
    """Concatenate the values of several steps along their last axis."""
    if len(parts) == 1:
        return parts[0]
    exponent = np.maximum.reduce([part.normalise().exponent for part in parts])
    return ExtendedFloat(np.concatenate([part.to_float(exponent) for part in parts], axis=-1), exponent)


def create_zeros(step_count: int, step_shape: tuple[int, ...]) -> ExtendedFloat:
    """Return a gradient that is zero at each of `step_count` steps."""
    exponents = np.full((step_count, *(1 for _ in step_shape)), ZERO_EXPONENT, np.int64)
    return ExtendedFloat(np.zeros((step_count, *step_shape)), exponents)
