"""Compare cells in LaTeX, in the typesetting of their papers, with plain loops."""

from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
from numpy import exp, outer, tanh

import lstm_diagrams as ld

PAPERS = {}


def register_paper(latex, **tables):
    """Register a step function. It takes the weights, the previous states and x, and returns its local variables."""

    def register(step):
        PAPERS[step.__name__.removeprefix("step_")] = (latex, tables, step)
        return step

    return register


def sigmoid(v):
    return 1 / (1 + exp(-v))


@register_paper(r"""
\begin{align}
i_t &= \sigma\left(W_{xi} x_t + W_{hi} h_{t-1} + W_{ci} c_{t-1} + b_i\right)\\
f_t &= \sigma\left(W_{xf} x_t + W_{hf} h_{t-1} + W_{cf} c_{t-1} + b_f \right)\\
c_t &= f_t c_{t-1} + i_t \tanh \left(W_{xc} x_t + W_{hc} h_{t-1} + b_c\right)\\
o_t &= \sigma\left(W_{xo} x_t + W_{ho} h_{t-1} + W_{co} c_{t} + b_o\right)\\
h_t &= o_t \tanh(c_t)
\end{align}""")
def step_graves(w, old, x):
    i = sigmoid(w.W_xi @ x + w.W_hi @ old["h"] + w.W_ci @ old["c"] + w.b_i)
    f = sigmoid(w.W_xf @ x + w.W_hf @ old["h"] + w.W_cf @ old["c"] + w.b_f)
    c = f * old["c"] + i * tanh(w.W_xc @ x + w.W_hc @ old["h"] + w.b_c)
    h = sigmoid(w.W_xo @ x + w.W_ho @ old["h"] + w.W_co @ c + w.b_o) * tanh(c)
    return locals()


@register_paper(r"""
$$f_t = \sigma\left(W_f \cdot [h_{t-1}, x_t] \; + \; b_f\right)$$
$$i_t = \sigma\left(W_i \cdot [h_{t-1}, x_t] \; + \; b_i\right)$$
$$\tilde{C}_t = \tanh(W_C \cdot [h_{t-1}, x_t] \; + \; b_C)$$
$$C_t = f_t * C_{t-1} + i_t * \tilde{C}_t$$
$$o_t = \sigma\left(W_o \; [h_{t-1}, x_t] \; + \; b_o\right)$$
$$h_t = o_t * \tanh\left(C_t\right)$$""")
def step_olah(w, old, x):
    v = np.r_[old["h"], x]
    C = sigmoid(w.W_f @ v + w.b_f) * old["C"] + sigmoid(w.W_i @ v + w.b_i) * tanh(w.W_C @ v + w.b_C)
    h = sigmoid(w.W_o @ v + w.b_o) * tanh(C)
    return locals()


@register_paper(
    r"""
\begin{align*}
\bar{\mathbf{z}}^t &= \mathbf{W}_z \mathbf{x}^t + \mathbf{R}_z \mathbf{y}^{t-1} + \mathbf{b}_z \\
\mathbf{z}^t &= \tanh(\bar{\mathbf{z}}^t) && \textit{block input} \\
\mathbf{i}^t &= \sigma(\mathbf{W}_i \mathbf{x}^t + \mathbf{p}_i \odot \mathbf{c}^{t-1} + \mathbf{b}_i) && \text{gate}\\
\mathbf{c}^t &= \mathbf{z}^t \odot \mathbf{i}^t + \mathbf{c}^{t-1} \odot (1 - \mathbf{i}^t) && \textit{cell} \\
\mathbf{y}^t &= \tanh(\mathbf{c}^t) && \textit{block output}
\end{align*}""",
    output="y",
)
def step_greff(w, old, x):
    i = sigmoid(w.W_i @ x + w.p_i * old["c"] + w.b_i)
    c = tanh(w.W_z @ x + w.R_z @ old["y"] + w.b_z) * i + old["c"] * (1 - i)
    y = tanh(c)
    return locals()


@register_paper(r"""
\begin{array}{ll}
r_t = \sigma(W_{ir} x_t + b_{ir} + W_{hr} h_{(t-1)} + b_{hr}) \\
z_t = \sigma(W_{iz} x_t + b_{iz} + W_{hz} h_{(t-1)} + b_{hz}) \\
n_t = \tanh(W_{in} x_t + b_{in} + r_t \odot (W_{hn} h_{(t-1)}+ b_{hn})) \\
h_t = (1 - z_t) \odot n_t + z_t \odot h_{(t-1)}
\end{array}""")
def step_pytorch_gru(w, old, x):
    r = sigmoid(w.W_ir @ x + w.b_ir + w.W_hr @ old["h"] + w.b_hr)
    z = sigmoid(w.W_iz @ x + w.b_iz + w.W_hz @ old["h"] + w.b_hz)
    h = (1 - z) * tanh(w.W_in @ x + w.b_in + r * (w.W_hn @ old["h"] + w.b_hn)) + z * old["h"]
    return locals()


@register_paper(r"""
\begin{eqnarray}
{\bf r}^{\left<t\right>} & = & \sigma({\bf W}_r {\bf x}^{\left<t\right>} + {\bf U}_r {\bf h}^{\left<t-1\right>}), \\
\tilde{\bf h}^{\langle t \rangle} & = & \tanh\big({\bf W} {\bf x}^{\langle t \rangle} \nonumber \\
  & & + {\bf U} ({\bf r}^{\langle t \rangle} \odot {\bf h}^{\langle t-1 \rangle})\big), \\
{\bf h}^{\langle t \rangle} & = & {\bf r}^{\langle t \rangle} {\bf h}^{\langle t-1 \rangle} + \\
  & & + (1 - {\bf r}^{\langle t \rangle}) \tilde{\bf h}^{\langle t \rangle}.
\end{eqnarray}""")
def step_cho(w, old, x):
    r = sigmoid(w.W_r @ x + w.U_r @ old["h"])
    h = r * old["h"] + (1 - r) * tanh(w.W @ x + w.U @ (r * old["h"]))
    return locals()


@register_paper(r"""
\begin{align}
\bm{a}^{(t)} &= \bm{b} + \bm{W}\bm{h}^{(t-1)} + \bm{U}\bm{x}^{(t)}, \label{eq:10.8}\\
\bm{h}^{(t)} &= \tanh(\bm{a}^{(t)}), \\
\hat{\bm{y}}^{(t)} &= \operatorname{softmax}(\bm{V}\bm{h}^{(t)}) % the prediction
\end{align}""")
def step_goodfellow(w, old, x):
    h = tanh(w.b + w.W @ old["h"] + w.U @ x)
    y_hat = exp(w.V @ h) / exp(w.V @ h).sum()
    return locals()


@register_paper(r"""
\mathbf{f}_t &= \sigma\left(\mathbf{W}_f\mathbf{x}_t + \mathbf{v}_f \odot \mathbf{c}_{t-1} + \mathbf{b}_f\right) \\
\mathbf{c}_t &= \mathbf{f}_t \odot \mathbf{c}_{t-1} + (1-\mathbf{f}_t) \odot (\mathbf{W}\mathbf{x}_t) \\[4pt]
\mathbf{r}_t &= \sigma\left(\mathbf{W}_r\mathbf{x}_t + \mathbf{v}_r \odot \mathbf{c}_{t-1} + \mathbf{b}_r\right) \\
\mathbf{h}_t &= \mathbf{r}_t \odot \mathbf{c}_t + (1-\mathbf{r}_t) \odot \mathbf{x}_t""")
def step_sru(w, old, x):
    f, r = sigmoid(w.W_f @ x + w.v_f * old["c"] + w.b_f), sigmoid(w.W_r @ x + w.v_r * old["c"] + w.b_r)
    c = f * old["c"] + (1 - f) * (w.W @ x)
    h = r * c + (1 - r) * x
    return locals()


@register_paper(r"""
\mathbf{z}_t = \tanh(\mathbf{W}^1_z\mathbf{x}_{t-1} + \mathbf{W}^2_z\mathbf{x}_t) \qquad
\mathbf{f}_t = \sigma(\mathbf{W}^1_f\mathbf{x}_{t-2} + \mathbf{W}^2_f\mathbf{x}_t) \\
\mathbf{h}_t = \mathbf{f}_t \odot \mathbf{h}_{t-1} + (1 - \mathbf{f}_t) \odot \mathbf{z}_t.""")
def step_qrnn(w, old, x):
    previous_x = old["x"]
    f = sigmoid(w.W_f_1 @ old["previous_x"] + w.W_f_2 @ x)
    h = f * old["h"] + (1 - f) * tanh(w.W_z_1 @ previous_x + w.W_z_2 @ x)
    return locals()


@register_paper(r"""
\begin{equation} \mathbf{h}_t = \tanh(\boldsymbol{\alpha} \odot \mathbf{Wx}_t \odot \mathbf{Uh}_{t-1}
  + \boldsymbol{\beta}_1 \odot \mathbf{U}\mathbf{h}_{t-1}
  + \boldsymbol{\beta}_2 \odot \mathbf{W}\mathbf{x}_t + \mathbf{b})
\end{equation}""")
def step_multiplicative_integration(w, old, x):
    a, b = w.W @ x, w.U @ old["h"]
    h = tanh(w.alpha * a * b + w.beta_1 * b + w.beta_2 * a + w.b)
    return locals()


@register_paper(
    r"""\bm{h}_t = \bm{h}_{t-1} + \epsilon \tanh\left((\bm{W}_h - \bm{W}_h^T - \gamma \bm{I})\bm{h}_{t-1}
    + \bm{V}_h \bm{x}_t + \bm{b}_h\right),""",
    constants={"epsilon": 0.5, "gamma": 0.1},
)
def step_antisymmetric(w, old, x):
    h = old["h"] + 0.5 * tanh((w.W_h - w.W_h.T - 0.1 * np.eye(3)) @ old["h"] + w.V_h @ x + w.b_h)
    return locals()


@register_paper(
    r"""
\begin{align}
r_t &= \sigma(W_a x_t + b_a), \quad \text{recurrence gate} \\
i_t &= \sigma(W_x x_t + b_x), \quad \text{input gate} \\
a &= \sigma(\Lambda), \qquad a_t = a^{cr_t}, \\
h_t &= a_t \odot h_{t-1} + \sqrt{1 - a_t^2} \odot (i_t \odot x_t).
\end{align}""",
    parameters={"Lambda": "factor"},
    constants={"c": 8},
)
def step_rg_lru(w, old, x):
    a_t = sigmoid(w.Lambda) ** (8 * sigmoid(w.W_a @ x + w.b_a))
    h = a_t * old["h"] + np.sqrt(1 - a_t**2) * sigmoid(w.W_x @ x + w.b_x) * x
    return locals()


@register_paper(
    r"""
\bm{C}_t &= f_t \, \bm{C}_{t-1} + i_t \, \bm{v}_t \, \bm{k}_t^\top && \text{cell state} \\
\bm{n}_t &= f_t \, \bm{n}_{t-1} + i_t \, \bm{k}_t \\
\bm{h}_t &= \bm{o}_t \odot \tilde{\bm{h}}_t \ , & \tilde{\bm{h}}_t &= \bm{C}_t \bm{q}_t \ / \
  \max\left\{ \left| \bm{n}_t^\top \bm{q}_t \right|, 1 \right\} \\
\bm{q}_t &= \bm{W}_q \bm{x}_t + \bm{b}_q \\
\bm{k}_t &= \frac{1}{\sqrt{d}} \bm{W}_k \bm{x}_t + \bm{b}_k \\
\bm{v}_t &= \bm{W}_v \bm{x}_t + \bm{b}_v \\
i_t &= \exp(\tilde{i}_t) \ , & \tilde{i}_t &= \bm{w}_i^\top \bm{x}_t + b_i \\
f_t &= \sigma(\tilde{f}_t) \ , & \tilde{f}_t &= \bm{w}_f^\top \bm{x}_t + b_f \\
\bm{o}_t &= \sigma(\bm{W}_o \bm{x}_t + \bm{b}_o)""",
    constants={"d": 3},
)
def step_mlstm(w, old, x):
    assert w.b_i.shape == w.b_f.shape == (1,)
    q, k, v = w.W_q @ x + w.b_q, w.W_k @ x / 3**0.5 + w.b_k, w.W_v @ x + w.b_v
    i, f = exp(w.w_i @ x + w.b_i), sigmoid(w.w_f @ x + w.b_f)
    C, n = f * old["C"] + i * outer(v, k), f * old["n"] + i * k
    h = sigmoid(w.W_o @ x + w.b_o) * (C @ q) / max(abs(n @ q), 1)
    return locals()


@register_paper(
    r"""
\bm{q}_t = \mathbf{W}_Q \bm{x}_t, \quad \bm{k}_t = \frac{\mathbf{W}_K \bm{x}_t}{\|\mathbf{W}_K \bm{x}_t\|_2}, \quad
\bm{v}_t = \mathbf{W}_V \bm{x}_t \in \mathbb{R}^{d_v} \\
\alpha_t = \sigma(\mathbf{W}_\alpha \bm{x}_t), \quad \beta_t = \sigma(\mathbf{W}_\beta \bm{x}_t) \in (0, 1) \\
\mathbf{S}_t = \mathbf{S}_{t-1} \left(\alpha_t (\mathbf{I} - \beta_t \bm{k}_t \bm{k}_t^\intercal)\right)
  + \beta_t \bm{v}_t \bm{k}_t^\intercal \\
\bm{o}_t = \mathbf{S}_t \bm{q}_t""",
    sizes={"alpha": 1, "beta": 1},
    output="o",
)
def step_gated_deltanet(w, old, x):
    k, alpha, beta = w.W_K @ x / np.linalg.norm(w.W_K @ x), sigmoid(w.W_alpha @ x), sigmoid(w.W_beta @ x)
    S = (old["S"] * np.ones((3, 3))) @ (alpha * (np.eye(3) - beta * outer(k, k))) + beta * outer(w.W_V @ x, k)
    o = S @ w.W_Q @ x
    return locals()


@register_paper(
    r"""
\phi(u) &= \text{elu}(u) + 1 \\
s_i &= s_{i-1} + \phi(W_K x_i) (W_V x_i)^T, \\
z_i &= z_{i-1} + \phi(W_K x_i), \\
y_i &= \frac{s_i^T \phi(W_Q x_i)}{\phi(W_Q x_i)^T z_i}.""",
    output="y",
)
def step_linear_attention(w, old, x):
    q, k = (np.where(u > 0, u + 1, exp(u)) for u in (w.W_Q @ x, w.W_K @ x))
    s, z = old["s"] + outer(k, w.W_V @ x), old["z"] + k
    y = q @ s / (q @ z)
    return locals()


@register_paper(
    r"""
\bm{\alpha}_t = \sigma(W^2_\alpha W^1_\alpha \bm{x}_t + \bm{b}_\alpha)^{\frac{1}{\tau}} \\
\mathbf{S}_t = \mathbf{S}_{t-1} \operatorname{Diag}(\bm{\alpha}_t) + (W_V \bm{x}_t)(W_K \bm{x}_t)^{\mathsf{T}} \\
\bm{o}_t = \mathbf{S}_t W_Q \bm{x}_t""",
    constants={"tau": 16},
    output="o",
)
def step_gla(w, old, x):
    alpha = sigmoid(w.W_alpha_2 @ w.W_alpha_1 @ x + w.b_alpha) ** (1 / 16)
    S = (old["S"] * np.ones((3, 3))) @ np.diag(alpha) + outer(w.W_V @ x, w.W_K @ x)
    o = S @ w.W_Q @ x
    return locals()


@register_paper(
    r"""
r_t &= W_r \cdot (\mu_r \odot x_t + (1 - \mu_r) \odot x_{t-1}), \\
k_t &= W_k \cdot x_t, \quad v_t = W_v \cdot x_t, \\
wkv_t &= \frac{a_{t-1} + e^{u+k_t} \odot v_t}{b_{t-1} + e^{u+k_t}}, \\
a_t &= e^{-w} \odot a_{t-1} + e^{k_t} \odot v_t, \\
b_t &= e^{-w} \odot b_{t-1} + e^{k_t}, \\
o_t &= W_o \cdot (\sigma(r_t) \odot wkv_t).""",
    parameters={"u": "factor", "w": "factor"},
    output="o",
)
def step_rwkv(w, old, x):
    r, k, v = w.W_r @ (w.mu_r * x + (1 - w.mu_r) * old["x"]), w.W_k @ x, w.W_v @ x
    wkv = (old["a"] + exp(w.u + k) * v) / (old["b"] + exp(w.u + k))
    a, b = exp(-w.w) * old["a"] + exp(k) * v, exp(-w.w) * old["b"] + exp(k)
    o = w.W_o @ (sigmoid(r) * wkv)
    return locals()


@register_paper(
    r"x_k = \overline{\bm{A}} x_{k-1} + \overline{\bm{B}} u_k \qquad y_k = \bm{C} x_k + \bm{D} u_k", output="y"
)
def step_s4(w, old, x):
    x_state = w.A_bar @ old["x_state"] + w.B_bar @ x
    y = w.C @ x_state + w.D @ x
    return locals()


@register_paper(r"""
z_t &= \sigma\left(W^z \begin{bmatrix} x_t \\ h^1_{t-1} \end{bmatrix} + b^z\right) \\
h^1_t &= z_t \circ h^1_{t-1} + \mathrm{ReLU}(W^{(1)} [x_t; h^2_{t-1}]) \\
h^2_t &= \tanh h^1_t \\
h_t &= \tfrac12 (h^1_t)^2 - h^2_t""")
def step_stacked(w, old, x):
    z = sigmoid(w.W_z @ np.r_[x, old["h_1"]] + w.b_z)
    h_1 = z * old["h_1"] + np.maximum(w.W_1 @ np.r_[x, old["h_2"]], 0)
    h_2 = tanh(h_1)
    h = h_1**2 / 2 - h_2
    return locals()


@pytest.mark.parametrize("paper", PAPERS)
def test_paper_latex_cell_matches_reference_loop(paper):
    latex, tables, step = PAPERS[paper]
    cell = ld.Cell.from_equations(latex, **tables)
    inputs = np.random.default_rng(0).normal(size=(5, 3))
    model = ld.load(cell, hidden_size=3)
    trace, state = model.run(inputs), defaultdict(lambda: np.zeros(3))
    for index, x in enumerate(inputs):
        state = step(SimpleNamespace(**trace.model.weights), state, x)
        assert cell.output in state
        for signal in state.keys() & set(cell.equations):
            np.testing.assert_allclose(trace[signal][index], state[signal], rtol=1e-6, atol=1e-9, err_msg=signal)


def test_convlstm_has_convolutions_and_elementwise_peepholes():
    latex = r"""
    i_t &= \sigma(W_{xi} \ast \mathcal{X}_t + W_{hi} \ast \mathcal{H}_{t-1} + W_{ci} \circ \mathcal{C}_{t-1} + b_i) \\
    \mathcal{C}_t &= \mathcal{C}_{t-1} + i_t \circ \tanh(W_{xc} * \mathcal{X}_t + b_c) \\
    \mathcal{H}_t &= i_t \circ \tanh(\mathcal{C}_t)"""
    plain = """
    i = sigmoid(conv(W_xi, x) + conv(W_hi, H[t-1]) + W_ci * C[t-1] + b_i)
    C = C[t-1] + i * tanh(conv(W_xc, x) + b_c)
    H = i * tanh(C)"""
    tables = {"sizes": {"x": [2, 4, 4]}, "output": "H"}
    expected = ld.Cell.from_equations(plain, parameters={"W_ci": "factor"}, **tables)
    assert str(ld.Cell.from_equations(latex, **tables)) == str(expected)
