"""More coding habits, written after the tracer to see how it generalises. See `handwritten_cells`."""

import torch
import torch.nn.functional as F
from handwritten_cells import D, FusedLstmCell, H, LerpGruCell, create_batch, create_parameter, hidden_log, log_hidden
from torch import nn


class FunctionalStack(nn.Module):
    """Two layers whose weights are slices of one tensor, with all states in one tensor and column vectors."""

    def __init__(self):
        super().__init__()
        self.stem, self.W, self.b = nn.Linear(D, H), create_parameter(2, H, 2 * H), create_parameter(2, H, 1)

    def forward(self, x):
        states = torch.zeros(2, H, len(x))
        for x_t in self.stem(x).permute(1, 2, 0):
            for layer in range(2):
                x_t = states[layer] = torch.tanh(self.W[layer] @ torch.cat([x_t, states[layer]]) + self.b[layer])
            log_hidden(x_t.T)
        return states[-1].T


class PackedStateLstm(nn.Module):
    """One state tensor [h, c] that starts as None, a comprehension over the gates, and weight normalisation."""

    def __init__(self):
        super().__init__()
        self.input_map = nn.Linear(D, 4 * H)
        self.state_map = nn.utils.parametrizations.weight_norm(nn.Linear(H, 4 * H, bias=False))

    @torch.inference_mode()
    def forward(self, x):
        state = None
        for t in range(x.size(1)):
            z = self.input_map(x.select(1, t))
            if state is not None:
                z = z + self.state_map(state[:, :H])
            i, f, o = [torch.sigmoid(z.narrow(1, k * H, H)) for k in range(3)]
            c = i * torch.tanh(z[:, 3 * H :])
            if state is not None:
                c = c + f * state[:, H:]
            state = torch.cat([log_hidden(o * torch.tanh(c)), c], 1).detach()
        return state[:, :H]


class MaskedGru(nn.Module):
    """Sorts its batch by length, and holds the state on padding steps."""

    def __init__(self):
        super().__init__()
        self.cell = LerpGruCell()

    def forward(self, x):
        lengths = torch.tensor([4, 7, 5])
        lengths, order = lengths.sort(descending=True)
        x, h = x[order], torch.zeros(len(x), H)
        for t in range(x.shape[1]):
            h = torch.where((t < lengths)[:, None], self.cell(x[:, t], h), h)
            log_hidden(h[order.argsort()])
        return h


class BidirectionalLstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right, self.attention = FusedLstmCell(), FusedLstmCell(), nn.Linear(2 * H, 1)

    def scan(self, cell, x):
        state, outputs = (x.new_zeros(len(x), H),) * 2, []
        for x_t in x.unbind(1):
            state = cell(x_t, state)
            outputs += [state[0]]
        return torch.stack(outputs, 1)

    def forward(self, x):
        h = torch.cat([self.scan(self.left, x), self.scan(self.right, x.flip(1)).flip(1)], -1)
        hidden_log.extend(h.unbind(1))
        return (self.attention(h).softmax(1) * h).sum(1)


class RwkvTimeMix(nn.Module):
    """A token shift by padding, and an output that reads the states before they are updated."""

    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(D)
        self.key, self.value, self.receptance = (nn.Linear(D, H, bias=False) for _ in range(3))
        self.mix_k, self.mix_v, self.mix_r = (nn.Parameter(torch.rand(1, 1, D)) for _ in range(3))
        self.decay, self.bonus, self.output = create_parameter(H), create_parameter(H), nn.Linear(H, D)

    def forward(self, x):
        x = self.norm(x)
        shifted = F.pad(x, (0, 0, 1, -1))
        k = self.key(x * self.mix_k + shifted * (1 - self.mix_k))
        v = self.value(x * self.mix_v + shifted * (1 - self.mix_v))
        r = torch.sigmoid(self.receptance(x * self.mix_r + shifted * (1 - self.mix_r)))
        numerator, denominator, wkv = torch.zeros(len(x), H), torch.zeros(len(x), H), torch.zeros_like(k)
        for t in range(x.shape[1]):
            current = torch.exp(self.bonus + k[:, t])
            wkv[:, t] = (numerator + current * v[:, t]) / (denominator + current)
            numerator = torch.exp(-self.decay.exp()) * numerator + k[:, t].exp() * v[:, t]
            denominator = torch.exp(-self.decay.exp()) * denominator + k[:, t].exp()
        h = r * wkv
        hidden_log.extend(h.unbind(1))
        return self.output(h)


class OrderedNeuronsLstm(nn.Module):
    """Master gates from cumsum(softmax), a hand-written layer norm, and a loss that is summed inside the loop."""

    def __init__(self):
        super().__init__()
        self.linear, self.head = nn.Linear(D + H, 6 * H), nn.Linear(H, D)

    def forward(self, x):
        h = c = torch.zeros(len(x), H)
        loss = 0.0
        for t in range(x.shape[1] - 1):
            f, i, o, g, master_f, master_i = self.linear(torch.cat([x[:, t], h], 1)).chunk(6, 1)
            master_f, master_i = master_f.softmax(-1).cumsum(-1), 1 - master_i.softmax(-1).cumsum(-1)
            overlap = master_f * master_i
            f, i = f.sigmoid() * overlap + (master_f - overlap), i.sigmoid() * overlap + (master_i - overlap)
            c = f * c + i * g.tanh()
            normalised = (c - c.mean(1, keepdim=True)) / (c.std(1, keepdim=True) + 1e-5)
            h = log_hidden(o.sigmoid() * normalised.tanh())
            loss = loss + F.mse_loss(self.head(h), x[:, t + 1])
        return loss


HOLDOUT_CASES = {
    "functional_stack": (FunctionalStack, create_batch),
    "packed_state_lstm": (PackedStateLstm, create_batch),
    "masked_gru": (MaskedGru, create_batch),
    "bidirectional_lstm": (BidirectionalLstm, create_batch),
    "rwkv_time_mix": (RwkvTimeMix, create_batch),
    "ordered_neurons_lstm": (OrderedNeuronsLstm, create_batch),
}
