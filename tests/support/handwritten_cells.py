"""Recurrent PyTorch models in many coding habits, written before the tracer and without regard to it.

Each passes its last layer's h of every step to `log_hidden`, which is the oracle for the traced cell.
"""

import math

import torch
import torch.nn.functional as F
from torch import nn

BATCH_SIZE, STEP_COUNT, INPUT_SIZE, HIDDEN_SIZE, VOCABULARY_SIZE = 3, 7, 4, 5, 11
D, H = INPUT_SIZE, HIDDEN_SIZE

hidden_log = []


def log_hidden(h):
    hidden_log.append(h)
    return h


def create_parameter(*shape):
    return nn.Parameter(torch.randn(*shape) * 0.4)


class Unroll(nn.Module):
    """The usual loop around a step module whose state is one tensor."""

    def __init__(self, cell):
        super().__init__()
        self.cell = cell

    def forward(self, x):
        h = x.new_zeros(x.size(0), H)
        outputs = []
        for t in range(x.size(1)):
            h = self.cell(x[:, t], h)
            outputs.append(log_hidden(h))
        return torch.stack(outputs, dim=1)


class UnrollPair(Unroll):
    """The usual loop around a step module whose state is the tuple (h, c)."""

    def forward(self, x):
        state = (torch.zeros(len(x), H), torch.zeros(len(x), H))
        outputs = []
        for x_t in x.unbind(1):
            state = self.cell(x_t, state)
            outputs.append(log_hidden(state[0]).unsqueeze(1))
        return torch.cat(outputs, 1), state


class FusedLstmCell(nn.Module):
    def __init__(self, input_size=D):
        super().__init__()
        self.x2h = nn.Linear(input_size, 4 * H)
        self.h2h = nn.Linear(H, 4 * H)

    def forward(self, x, state):
        hx, cx = state
        gates = self.x2h(x) + self.h2h(hx)
        ingate, forgetgate, cellgate, outgate = gates.chunk(4, 1)
        cy = torch.sigmoid(forgetgate) * cx + torch.sigmoid(ingate) * torch.tanh(cellgate)
        return torch.sigmoid(outgate) * torch.tanh(cy), cy


class ConcatenatedLstmCell(nn.Module):
    """cat([h, x]), chunks in the order o, g, f, i, and a constant forget bias."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(H + D, 4 * H)

    def forward(self, x, state):
        h, c = state
        o, g, f, i = torch.split(self.linear(torch.cat([h, x], dim=-1)), H, dim=-1)
        c = c * (f + 1.0).sigmoid() + g.tanh() * i.sigmoid()
        return c.tanh() * o.sigmoid(), c


class TextbookLstm(nn.Module):
    """x @ W for each gate, and the loop inside forward."""

    def __init__(self):
        super().__init__()
        for gate in "ifoc":
            setattr(self, f"W_x{gate}", create_parameter(D, H))
            setattr(self, f"W_h{gate}", create_parameter(H, H))
            setattr(self, f"b_{gate}", create_parameter(H))

    def forward(self, inputs):
        h = c = torch.zeros(inputs.shape[0], H)
        outputs = []
        for x in inputs.transpose(0, 1):
            i = torch.sigmoid(x @ self.W_xi + h @ self.W_hi + self.b_i)
            f = torch.sigmoid(torch.matmul(x, self.W_xf) + torch.matmul(h, self.W_hf) + self.b_f)
            o = torch.sigmoid(x.mm(self.W_xo) + h.mm(self.W_ho) + self.b_o)
            c = f * c + i * torch.tanh(x @ self.W_xc + h @ self.W_hc + self.b_c)
            h = o * torch.tanh(c)
            outputs.append(log_hidden(h))
        return torch.stack(outputs).transpose(0, 1)


class SlicedLstm(nn.Module):
    """One sigmoid over three gates, which are sliced afterwards; outputs go into a preallocated tensor."""

    def __init__(self):
        super().__init__()
        self.W, self.U, self.bias = create_parameter(D, 4 * H), create_parameter(H, 4 * H), create_parameter(4 * H)

    def forward(self, x):
        batch_size, step_count, _ = x.shape
        h, c = torch.zeros(batch_size, H), torch.zeros(batch_size, H)
        outputs = torch.empty(batch_size, step_count, H)
        for t in range(step_count):
            preactivation = x[:, t, :] @ self.W + h @ self.U + self.bias
            gates = preactivation[:, : 3 * H].sigmoid()
            g = preactivation[:, 3 * H :].tanh()
            c = torch.mul(c, gates[:, H : 2 * H]) + torch.mul(gates[:, :H], g)
            h = torch.mul(gates[:, -H:], c.tanh())
            outputs[:, t] = log_hidden(h)
        return outputs


class InPlaceLstmCell(nn.Module):
    def __init__(self):
        super().__init__()
        self.w_ih, self.w_hh, self.b = create_parameter(4 * H, D), create_parameter(4 * H, H), create_parameter(4 * H)

    def forward(self, x, state):
        h, c = state
        gates = torch.addmm(self.b, x, self.w_ih.t())
        gates += h.mm(self.w_hh.t())
        gates[:, : 3 * H].sigmoid_()
        gates[:, 3 * H :].tanh_()
        i, f, o, g = gates.chunk(4, dim=1)
        c = c.clone().mul_(f).addcmul_(i, g)
        return o * c.tanh(), c


class ViewedLstmCell(nn.Module):
    """The gates are an axis of the weights, contracted by einsum."""

    def __init__(self):
        super().__init__()
        self.W, self.R, self.b = create_parameter(4, H, D), create_parameter(4, H, H), create_parameter(4, H)

    def forward(self, x, state):
        h, c = state
        z = torch.einsum("bd,ghd->bgh", x, self.W) + torch.einsum("bk,ghk->bgh", h, self.R) + self.b
        i, f, g, o = z.unbind(dim=1)
        c = torch.addcmul(F.sigmoid(f) * c, F.sigmoid(i), F.tanh(g))
        return F.sigmoid(o) * F.tanh(c), c


class PrecomputedLstm(nn.Module):
    """Time-major, with the input projection of all steps outside the loop, and a learned initial state."""

    def __init__(self):
        super().__init__()
        self.project, self.recur = nn.Linear(D, 4 * H), nn.Linear(H, 4 * H, bias=False)
        self.h0, self.c0 = create_parameter(1, H), create_parameter(1, H)

    def forward(self, x):
        step_count, batch_size, _ = x.shape
        projected = self.project(x.reshape(-1, D)).view(step_count, batch_size, -1)
        h, c = self.h0.expand(batch_size, -1), self.c0.repeat(batch_size, 1)
        for t in range(step_count):
            i, f, g, o = (projected[t] + self.recur(h)).view(batch_size, 4, H).permute(1, 0, 2)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = log_hidden(o.sigmoid() * c.tanh())
        return h


class PeepholeCell(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(D + H, 4 * H)
        self.peep_i, self.peep_f, self.peep_o = create_parameter(H), create_parameter(H), create_parameter(H)

    def forward(self, x, state):
        h, c = state
        i, f, g, o = self.linear(torch.cat((x, h), 1)).chunk(4, 1)
        i = torch.sigmoid(i + self.peep_i * c)
        f = torch.sigmoid(f + c * self.peep_f.unsqueeze(0).expand_as(c))
        c = f * c + i * torch.tanh(g)
        return torch.sigmoid(o + self.peep_o * c) * torch.tanh(c), c


class LayerNormLstmCell(nn.Module):
    """A norm over all four gates together, as in PyTorch's benchmarks."""

    def __init__(self):
        super().__init__()
        self.weight_ih, self.weight_hh = create_parameter(4 * H, D), create_parameter(4 * H, H)
        self.norm_i, self.norm_h, self.norm_c = nn.LayerNorm(4 * H), nn.LayerNorm(4 * H), nn.LayerNorm(H)
        for parameter in [*self.norm_i.parameters(), *self.norm_h.parameters(), *self.norm_c.parameters()]:
            nn.init.normal_(parameter, 0.5, 0.3)

    def forward(self, x, state):
        hx, cx = state
        gates = self.norm_i(torch.mm(x, self.weight_ih.t())) + self.norm_h(torch.mm(hx, self.weight_hh.t()))
        i, f, g, o = gates.chunk(4, 1)
        cy = self.norm_c(torch.sigmoid(f) * cx + torch.sigmoid(i) * torch.tanh(g))
        return torch.sigmoid(o) * torch.tanh(cy), cy


class MogrifierCell(nn.Module):
    def __init__(self):
        super().__init__()
        self.rounds = nn.ModuleList([nn.Linear(H, D, bias=False), nn.Linear(D, H, bias=False), nn.Linear(H, D, False)])
        self.lstm = FusedLstmCell()

    def forward(self, x, state):
        h, c = state
        for index, linear in enumerate(self.rounds):
            if index % 2:
                h = 2 * torch.sigmoid(linear(x)) * h
            else:
                x = 2 * torch.sigmoid(linear(h)) * x
        return self.lstm(x, (h, c))


class ChunkedWeightsGruCell(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight_ih, self.weight_hh = create_parameter(3 * H, D), create_parameter(3 * H, H)
        self.bias = create_parameter(3 * H)

    def forward(self, x, h):
        w_r, w_z, w_n = self.weight_ih.chunk(3)
        u_r, u_z, u_n = self.weight_hh.chunk(3)
        b_r, b_z, b_n = self.bias.chunk(3)
        r = torch.sigmoid(F.linear(x, w_r, b_r) + F.linear(h, u_r))
        z = torch.sigmoid(F.linear(x, w_z, b_z) + F.linear(h, u_z))
        n = torch.tanh(F.linear(x, w_n, b_n) + F.linear(r * h, u_n))
        return (1 - z) * h + z * n


class LerpGruCell(nn.Module):
    """PyTorch's form of the GRU: the reset gate acts after the product."""

    def __init__(self, input_size=D):
        super().__init__()
        self.x2h, self.h2h = nn.Linear(input_size, 3 * H), nn.Linear(H, 3 * H)

    def forward(self, x, h):
        i_r, i_z, i_n = self.x2h(x).chunk(3, -1)
        h_r, h_z, h_n = self.h2h(h).chunk(3, -1)
        reset, update = (i_r + h_r).sigmoid(), (i_z + h_z).sigmoid()
        return torch.lerp((i_n + reset * h_n).tanh(), h, update)


class MguCell(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Sequential(nn.Linear(H + D, H), nn.Sigmoid())
        self.candidate = nn.Sequential(nn.Linear(H + D, H), nn.Tanh(), nn.Dropout(0.3))

    def forward(self, x, h):
        f = self.gate(torch.hstack([h, x]))
        return (1.0 - f) * h + f * self.candidate(torch.hstack([f * h, x]))


class IndRnnCell(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.u, self.activation = nn.Linear(D, H), create_parameter(H), nn.ReLU(inplace=True)

    def forward(self, x, h):
        return self.activation(self.linear(x) + self.u.clamp(-1, 1) * h)


class FastGrnnCell(nn.Module):
    """One product serves the gate and the candidate; zeta and nu are learned scalars."""

    def __init__(self):
        super().__init__()
        self.W, self.U = create_parameter(D, H), create_parameter(H, H)
        self.bias_gate, self.bias_update = create_parameter(1, H), create_parameter(1, H)
        self.zeta, self.nu = nn.Parameter(torch.ones(1, 1)), nn.Parameter(-4 * torch.ones(1, 1))

    def forward(self, x, h):
        shared = torch.matmul(x, self.W) + torch.matmul(h, self.U)
        z, c = torch.sigmoid(shared + self.bias_gate), torch.tanh(shared + self.bias_update)
        return z * h + (torch.sigmoid(self.zeta) * (1.0 - z) + torch.sigmoid(self.nu)) * c


class Sru(nn.Module):
    """Everything that does not depend on c is computed for all steps, before and after the loop."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(D, 4 * H)

    def forward(self, x):
        candidate, forget, reset, skip = self.linear(x).chunk(4, dim=2)
        forget, reset = forget.sigmoid(), reset.sigmoid()
        written = (1 - forget) * candidate
        c, states = torch.zeros_like(written[:, 0]), []
        for t in range(x.shape[1]):
            c = forget[:, t] * c + written[:, t]
            states.append(c)
        h = reset * torch.stack(states, 1).tanh() + (1 - reset) * skip
        hidden_log.extend(h.unbind(1))
        return h


class CoRnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.i2h, self.readout = nn.Linear(D + 2 * H, H), nn.Linear(H, 2)
        self.dt, self.gamma, self.epsilon = 0.25, 1.5, 0.75

    def forward(self, x):
        hy, hz = torch.zeros(x.size(1), H), torch.zeros(x.size(1), H)
        for t in range(x.size(0)):
            force = torch.tanh(self.i2h(torch.cat((x[t], hz, hy), 1)))
            hz = hz + self.dt * (force - self.gamma * hy - self.epsilon * hz)
            hy = log_hidden(hy + self.dt * hz)
        return self.readout(hy)


class ColumnVectorRnn(nn.Module):
    """No batch axis: W @ x on vectors, and the state is kept on the module."""

    def __init__(self):
        super().__init__()
        self.Wxh, self.Whh, self.bh = create_parameter(H, D), create_parameter(H, H), create_parameter(H)

    def forward(self, sequence):
        self.h = torch.zeros(H)
        for x in sequence:
            self.h = log_hidden(torch.tanh(self.Wxh @ x + torch.mv(self.Whh, self.h) + self.bh))
        return self.h


class LanguageModel(nn.Module):
    """An embedding, two layers that advance together with dropout between them, and a head inside the loop."""

    def __init__(self):
        super().__init__()
        self.embedding, self.dropout = nn.Embedding(VOCABULARY_SIZE, D), nn.Dropout(0.5)
        self.cells = nn.ModuleList([FusedLstmCell(D), FusedLstmCell(H)])
        self.head = nn.Linear(H, VOCABULARY_SIZE)

    def forward(self, ids):
        states = [(torch.zeros(len(ids), H), torch.zeros(len(ids), H)) for _ in self.cells]
        logits = []
        for t in range(ids.shape[1]):
            x = self.embedding(ids[:, t])
            for index, cell in enumerate(self.cells):
                states[index] = cell(self.dropout(x), states[index])
                x = states[index][0]
            logits.append(F.log_softmax(self.head(log_hidden(x)), dim=-1))
        return torch.stack(logits, 1)


class StackedGruClassifier(nn.Module):
    """Three layers, each over the whole sequence in turn, after a dense layer and before pooling and a head."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Linear(D, 6), nn.GELU())
        self.cells = nn.ModuleList([LerpGruCell(6), LerpGruCell(H), LerpGruCell(H)])
        self.head = nn.Linear(H, 3)

    def forward(self, x):
        x = self.stem(x)
        for cell in self.cells:
            h, outputs = torch.zeros(x.shape[0], H), []
            for x_t in x.split(1, dim=1):
                h = cell(x_t.squeeze(1), h)
                outputs.append(h)
            x = torch.stack(outputs, 1)
        hidden_log.extend(outputs)
        return self.head(x.mean(1))


class ConvLstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2 + 3, 4 * 3, kernel_size=3, padding=1)

    def forward(self, video):
        batch_size, step_count, _, height, width = video.shape
        h, c = torch.zeros(batch_size, 3, height, width), torch.zeros(batch_size, 3, height, width)
        for t in range(step_count):
            cc_i, cc_f, cc_o, cc_g = torch.split(self.conv(torch.cat([video[:, t], h], dim=1)), 3, dim=1)
            c = torch.sigmoid(cc_f) * c + torch.sigmoid(cc_i) * torch.tanh(cc_g)
            h = log_hidden(torch.sigmoid(cc_o) * torch.tanh(c))
        return h


class MatrixLstm(nn.Module):
    """xLSTM's mLSTM: a matrix memory, scalar exponential gates, a normaliser and a stabiliser."""

    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.o = (nn.Linear(D, H) for _ in range(4))
        self.i, self.f = nn.Linear(D, 1), nn.Linear(D, 1)

    def forward(self, x):
        batch_size = x.shape[0]
        C, n, m = torch.zeros(batch_size, H, H), torch.zeros(batch_size, H), torch.zeros(batch_size, 1)
        outputs = []
        for x_t in x.unbind(1):
            q, k, v = self.q(x_t), self.k(x_t) / math.sqrt(H), self.v(x_t)
            log_i, log_f = self.i(x_t), self.f(x_t)
            m_new = torch.max(log_f + m, log_i)
            i, f, m = torch.exp(log_i - m_new), torch.exp(log_f + m - m_new), m_new
            C = f.unsqueeze(-1) * C + i.unsqueeze(-1) * torch.bmm(v.unsqueeze(2), k.unsqueeze(1))
            n = f * n + i * k
            denominator = (n * q).sum(-1, keepdim=True).abs().clamp(min=1.0)
            h = torch.sigmoid(self.o(x_t)) * (C @ q.unsqueeze(-1)).squeeze(-1) / denominator
            outputs.append(log_hidden(h))
        return torch.stack(outputs, 1)


class LinearAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(D, 3 + 3 + H, bias=False)

    def forward(self, x):
        q, k, v = self.qkv(x).split([3, 3, H], dim=-1)
        q, k = F.elu(q) + 1, F.elu(k) + 1
        S, z, outputs = 0, 0, []
        for t in range(x.shape[1]):
            S = S + torch.einsum("bk,bv->bkv", k[:, t], v[:, t])
            z = z + k[:, t]
            normaliser = torch.einsum("bk,bk->b", q[:, t], z)[:, None]
            outputs.append(log_hidden(torch.einsum("bk,bkv->bv", q[:, t], S) / (normaliser + 1e-6)))
        return torch.stack(outputs, 1)


class DeltaNet(nn.Module):
    """Outer products and reads by broadcasting and sum."""

    def __init__(self):
        super().__init__()
        self.q, self.k, self.v = nn.Linear(D, 3, bias=False), nn.Linear(D, 3, bias=False), nn.Linear(D, H, bias=False)
        self.beta = nn.Linear(D, 1)

    def forward(self, x):
        S, outputs = x.new_zeros(len(x), H, 3), []
        for t in range(x.shape[1]):
            x_t = x[:, t]
            k = F.normalize(self.k(x_t), dim=-1)
            error = self.v(x_t) - (S * k[:, None, :]).sum(-1)
            S = S + (self.beta(x_t).sigmoid() * error)[:, :, None] * k[:, None, :]
            outputs.append(log_hidden((S * self.q(x_t)[:, None, :]).sum(-1)))
        return torch.stack(outputs, 1)


class SelectiveScan(nn.Module):
    """Mamba's reference scan."""

    def __init__(self):
        super().__init__()
        self.dt_proj, self.B_proj, self.C_proj = nn.Linear(D, D), nn.Linear(D, 3, False), nn.Linear(D, 3, False)
        self.A_log, self.skip = create_parameter(D, 3), create_parameter(D)

    def forward(self, u):
        delta, A = F.softplus(self.dt_proj(u)), -torch.exp(self.A_log)
        B, C = self.B_proj(u), self.C_proj(u)
        decay = torch.exp(torch.einsum("bld,dn->bldn", delta, A))
        written = (delta * u).unsqueeze(-1) * B.unsqueeze(2)
        state, ys = torch.zeros(len(u), D, 3), []
        for t in range(u.shape[1]):
            state = decay[:, t] * state + written[:, t]
            ys.append(torch.einsum("bdn,bn->bd", state, C[:, t]))
        y = torch.stack(ys, dim=1) + u * self.skip
        hidden_log.extend(y.unbind(1))
        return y


def create_batch():
    return torch.randn(BATCH_SIZE, STEP_COUNT, D)


def create_time_major_batch():
    return torch.randn(STEP_COUNT, BATCH_SIZE, D)


def create_ids():
    return torch.randint(VOCABULARY_SIZE, (BATCH_SIZE, STEP_COUNT))


# name: (model factory, input factory)
CASES = {
    "fused_lstm": (lambda: UnrollPair(FusedLstmCell()), create_batch),
    "concatenated_lstm": (lambda: UnrollPair(ConcatenatedLstmCell()), create_batch),
    "textbook_lstm": (TextbookLstm, create_batch),
    "sliced_lstm": (SlicedLstm, create_batch),
    "in_place_lstm": (lambda: UnrollPair(InPlaceLstmCell()), create_batch),
    "viewed_lstm": (lambda: UnrollPair(ViewedLstmCell()), create_batch),
    "precomputed_lstm": (PrecomputedLstm, create_time_major_batch),
    "peephole": (lambda: UnrollPair(PeepholeCell()), create_batch),
    "layer_norm_lstm": (lambda: UnrollPair(LayerNormLstmCell()), create_batch),
    "mogrifier": (lambda: UnrollPair(MogrifierCell()), create_batch),
    "chunked_weights_gru": (lambda: Unroll(ChunkedWeightsGruCell()), create_batch),
    "lerp_gru": (lambda: Unroll(LerpGruCell()), create_batch),
    "mgu": (lambda: Unroll(MguCell()), create_batch),
    "indrnn": (lambda: Unroll(IndRnnCell()), create_batch),
    "fastgrnn": (lambda: Unroll(FastGrnnCell()), create_batch),
    "sru": (Sru, create_batch),
    "cornn": (CoRnn, create_time_major_batch),
    "column_vector_rnn": (ColumnVectorRnn, lambda: torch.randn(STEP_COUNT, D)),
    "language_model": (LanguageModel, create_ids),
    "stacked_gru": (StackedGruClassifier, create_batch),
    "conv_lstm": (ConvLstm, lambda: torch.randn(BATCH_SIZE, STEP_COUNT, 2, 6, 4)),
    "matrix_lstm": (MatrixLstm, create_batch),
    "linear_attention": (LinearAttention, create_batch),
    "delta_net": (DeltaNet, create_batch),
    "selective_scan": (SelectiveScan, create_batch),
}
