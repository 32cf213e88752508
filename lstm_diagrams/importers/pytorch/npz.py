"""Read a state dict that was saved with numpy.savez."""

import zipfile
from pathlib import Path

import numpy as np

from lstm_diagrams.common import limits
from lstm_diagrams.common.errors import Error
from lstm_diagrams.importers.pytorch.contents import CheckpointContents, LazyTensor


def read_npz(path: Path) -> CheckpointContents:
    """Return the arrays of the .npz archive at `path`, by key."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.WEIGHTS_BYTES:
                raise Error(
                    f"the arrays exceed the limit of {limits.WEIGHTS_BYTES:,} bytes. Save them with torch.save."
                )
            arrays = {name: np.lib.format.read_array(archive.open(name)) for name in archive.namelist()}
    except Error:
        raise
    except Exception:  # zipfile, zlib, tokenize and NumPy each raise their own types for a corrupt file
        raise Error("expected an .npz archive of numeric arrays. Save it again with numpy.savez.") from None
    return CheckpointContents(
        {name.removesuffix(".npy"): LazyTensor(array.shape, array.copy) for name, array in arrays.items()}
    )
