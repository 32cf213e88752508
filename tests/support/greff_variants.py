"""The LSTM variants of Greff and others (2017), as edits of the equations."""

GREFF_EDITS = {
    "NIG": {"sigmoid(W_i @ x + U_i @ h[t-1] + p_i * c[t-1] + b_i)": "1"},
    "NFG": {"sigmoid(W_f @ x + U_f @ h[t-1] + p_f * c[t-1] + b_f)": "1"},
    "NOG": {"sigmoid(W_o @ x + U_o @ h[t-1] + p_o * c + b_o)": "1"},
    "NIAF": {"g = tanh": "g = "},
    "NOAF": {"tanh(c)": "c"},
    "CIFG": {"sigmoid(W_f @ x + U_f @ h[t-1] + p_f * c[t-1] + b_f)": "1 - i"},
    "NP": {" + p_f * c[t-1]": "", " + p_i * c[t-1]": "", " + p_o * c": ""},
    "FGR": {f"b_{k}": f"b_{k} + R_i{k} @ i[t-1] + R_f{k} @ f[t-1] + R_o{k} @ o[t-1]" for k in "ifo"},
}
