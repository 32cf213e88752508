"""Rescale each feature as scikit-learn's MinMaxScaler and StandardScaler do."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def rescale_columns(x: NDArray[Any], scaler: str) -> NDArray[np.float64]:
    """Fit `scaler` ("minmax" or "standard") to steps × features and apply it. A constant column becomes 0."""
    # Dividing by a power of two is exact, and keeps the range and the variance from overflowing.
    _, exponents = np.frexp(np.maximum(np.abs(x.min(axis=0)), np.abs(x.max(axis=0))))
    scaled: NDArray[np.float64] = np.ldexp(x, -exponents, dtype=np.float64)
    scaled -= scaled.min(axis=0)
    if scaler == "minmax":
        spread = scaled.max(axis=0)
    else:
        scaled -= scaled.mean(axis=0)
        spread = np.sqrt(np.einsum("ij,ij->j", scaled, scaled) / len(scaled))
    scaled /= np.where(spread > 10 * np.finfo(np.float64).eps, spread, 1)
    return scaled
