"""Helpers for tests of live PyTorch models. Importing this module skips the test file if PyTorch is missing."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")


class Net(torch.nn.Module):
    """A module with the submodules `modules`, whose forward is `run(net, *args, **kwargs)`."""

    def __init__(self, run, **modules):
        super().__init__()
        self.run = run
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, *args, **kwargs):
        return self.run(self, *args, **kwargs)


def assert_close(actual, expected, atol=2e-6):
    np.testing.assert_allclose(actual, expected.detach().double(), rtol=0, atol=atol)
