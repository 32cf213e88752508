"""Baseline: gate values as people get them today, with their own loop in PyTorch.

Usage: torch_gates.py STATE_DICT.pt X.npy OUT.npz   (a one-layer nn.LSTM)
"""

import sys

import numpy as np
import torch
from torch.nn.functional import linear


@torch.no_grad()
def compute_gates(weights, x):
    w, u, b_w, b_u = (weights[f"{name}_l0"] for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"))
    h = c = torch.zeros(1, u.shape[1])
    steps = []
    for x_t in torch.from_numpy(x)[:, None]:
        i, f, g, o = (linear(x_t, w, b_w) + linear(h, u, b_u)).chunk(4, 1)
        i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
        c = f * c + i * g
        h = o * c.tanh()
        steps.append((i, f, g, o, c, h))
    return {name: torch.cat(rows).numpy() for name, rows in zip("ifgoch", zip(*steps, strict=True), strict=True)}


if __name__ == "__main__":
    np.savez(sys.argv[3], **compute_gates(torch.load(sys.argv[1], weights_only=True), np.load(sys.argv[2])))
