"""Convolution over images whose first axis is the channel. As in the frameworks, the kernel is not flipped."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple


class Convolution(NamedTuple):
    """The geometry of a convolution. `strides` and `dilations` have one entry for each spatial axis."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    keeps_size: bool = True  # zero padding, as Keras's "same"; otherwise none, as its "valid"

    @property
    def op(self) -> str:
        """The key of this convolution in `OPERATIONS`."""
        return "conv" if self.keeps_size else "conv_valid"

    def compute_output_length(self, axis: int, input_length: int, kernel_length: int) -> int:
        """Return the result's length along the spatial `axis`: below 1 if the kernel does not fit."""
        margin = 0 if self.keeps_size else (kernel_length - 1) * self.dilations[axis]
        return math.ceil((input_length - margin) / self.strides[axis])


class _Windows:
    """The slices of the padded image that each entry of the kernel multiplies."""

    def __init__(self, kernel: Any, image: Any, settings: Sequence[int], keeps_size: bool) -> None:
        self.axis_count = count = kernel.ndim - 2
        self._kernel_shape, image_shape = kernel.shape[2:], image.shape[-count:]
        self._geometry = geometry = Convolution(tuple(settings[:count]), tuple(settings[count:]), keeps_size)
        self.output_shape = tuple(map(geometry.compute_output_length, range(count), image_shape, self._kernel_shape))
        axes = zip(
            image_shape, self.output_shape, self._kernel_shape, geometry.strides, geometry.dilations, strict=True
        )
        padded_shape, interior = [], []
        for length, output_length, kernel_length, stride, dilation in axes:
            padding = max(0, (output_length - 1) * stride + (kernel_length - 1) * dilation + 1 - length)
            padded_shape.append(length + padding)
            interior.append(slice(padding // 2, padding // 2 + length))
        self.padded_shape, self.interior = tuple(padded_shape), (..., *interior)

    def __iter__(self) -> Iterator[tuple[tuple[Any, ...], tuple[Any, ...]]]:
        """Yield the index of each kernel entry, and that of its window."""
        geometry = self._geometry
        for offsets in itertools.product(*map(range, self._kernel_shape)):
            axes = zip(offsets, geometry.dilations, geometry.strides, self.output_shape, strict=True)
            window = (slice(o * dilation, o * dilation + n * stride, stride) for o, dilation, stride, n in axes)
            yield (..., *offsets), (..., *window)


def convolve(np: Any, kernel: Any, image: Any, settings: Sequence[int], keeps_size: bool) -> Any:
    """Convolve `image` with `kernel` (outputs × inputs × spatial axes). `settings` is strides + dilations."""
    windows = _Windows(kernel, image, settings, keeps_size)
    leading_shape = image.shape[: -windows.axis_count]
    padded = np.zeros(leading_shape + windows.padded_shape, image.dtype)
    padded[windows.interior] = image
    result: Any = sum(kernel[entry] @ padded[window].reshape(*leading_shape, -1) for entry, window in windows)
    return result.reshape(result.shape[:-1] + windows.output_shape)


def convolve_transposed(
    np: Any, kernel: Any, upstream: Any, image: Any, settings: Sequence[int], keeps_size: bool
) -> Any:
    """Return the gradient of `image`, given the gradient `upstream` of the result of `convolve`."""
    windows = _Windows(kernel, image, settings, keeps_size)
    flat_upstream = upstream.reshape(*upstream.shape[: -windows.axis_count], -1)
    leading_shape = (*flat_upstream.shape[:-2], kernel.shape[1])
    padded = np.zeros(leading_shape + windows.padded_shape, upstream.dtype)
    for entry, window in windows:
        padded[window] += (kernel[entry].T @ flat_upstream).reshape(leading_shape + windows.output_shape)
    return padded[windows.interior]
