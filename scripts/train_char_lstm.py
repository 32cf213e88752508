"""Train the char-lstm example on generated text, and write templates/examples/char-lstm.safetensors.

The model learns to predict the next character. An auxiliary loss also asks unit 0 to be on inside quotes and unit 1
inside brackets: left alone, so small a network spreads those facts over many units. The other units are free.

The output layer is fitted afterwards, with the other weights frozen.

Run it with PyTorch installed: python scripts/train_char_lstm.py
With --output-layer-only, it keeps the file's embedding and LSTM bit for bit.
"""

import argparse
import json
import random
import string
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import nn

TARGET = Path(__file__).parent.parent / "templates" / "examples" / "char-lstm.safetensors"
VOCABULARY = ["\n", *map(chr, range(32, 127))]
EXAMPLE = 'say("hello") and add(x, f[2]) or "stop here" now'
ABOUT = "A character LSTM trained on generated text: unit 0 is on inside quotes, unit 1 inside brackets."
WIDTH, UNITS, LENGTH, BATCH, UPDATES = 16, 24, 128, 48, 5000
VALIDATION_COUNT = 100
BRACKETS = ["()", "()", "()", "[]", "{}"]
PLAIN = [character for character in VOCABULARY if character not in '"()[]{}']
WORDS = """
the a and or not if in is it of to we you she he they said says was has cell gate state memory unit step time hi hello
world yes no stop go here there now then later open close keep forget read write long short cat dog sat ran on with
say print add len sum max range name text value item list data x y f n i for while return quick brown fox jumps lazy
"""


def generate_word(rng: random.Random) -> str:
    """Make a known word, a number, or any characters at all, so that none is new to the model."""
    chance = rng.random()
    if chance < 0.08:
        return "".join(rng.choices(PLAIN, k=rng.randint(1, 5)))
    if chance < 0.16:
        return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(1, 9)))
    if chance < 0.24:
        return str(rng.randrange(10 ** rng.randint(1, 3)))
    chosen = rng.choice(WORDS.split())
    return chosen.capitalize() if chance > 0.92 else chosen


def generate_phrase(rng: random.Random, code: bool, depth: int = 0, quoted: bool = False) -> str:
    """Make words, quotations and brackets in a row, in the manner of code or of prose."""
    joints = [", ", ", ", " + ", " = ", " ", "."] if code and not quoted else [" "] * 7 + [", "]
    text = ""
    for index in range(rng.choice([0, 1, 1, 1, 1, 2, 2, 2, 3, 4, 9 if depth < 2 else 1])):
        text += rng.choice(joints) if index else ""
        chance = rng.random()
        if chance < 0.22 and not quoted:
            text += f'"{generate_phrase(rng, code, depth, True)}"'
        elif 0.22 < chance < (0.28 if quoted else 0.5) and depth < 3:
            opening, closing = rng.choice(BRACKETS)
            name = generate_word(rng) if code and rng.random() < 0.8 else ""
            text += name + opening + generate_phrase(rng, code, depth + 1, quoted) + closing
        else:
            text += generate_word(rng)
    return text


def generate_passage(rng: random.Random, length: int) -> str:
    """Make lines of code and sentences. Some are scrambled, so that a quote may open after any character."""
    text = ""
    while len(text) < length:
        code = rng.random() < 0.5
        if line := generate_phrase(rng, code):
            text += line + rng.choice(["\n", "; ", " ", ":\n  "] if code else [". ", ". ", "? ", "! ", " ", ".\n"])
    if rng.random() < 0.15:
        text = "".join(rng.choice(PLAIN) if character in PLAIN else character for character in text)
    return text[:length]


def label_open_delimiters(text: str) -> list[tuple[bool, bool]]:
    """Say after each character whether a quotation is open, and whether a bracket is."""
    quoted, depth, states = False, 0, []
    for character in text:
        quoted ^= character == '"'
        depth += (character in "([{") - (character in ")]}")
        states.append((quoted, depth > 0))
    return states


def compute_cell_states(lstm: nn.LSTM, x: torch.Tensor, h: torch.Tensor) -> torch.Tensor:
    """Recompute c of the two tracking units, which nn.LSTM does not hand out."""
    before = nn.functional.pad(h, (0, 0, 1, -1))
    sums = x @ lstm.weight_ih_l0.T + before @ lstm.weight_hh_l0.T + lstm.bias_ih_l0 + lstm.bias_hh_l0
    i, f, g, _ = (block[..., :2] for block in sums.chunk(4, -1))
    states = [torch.zeros(len(x), 2)]
    for kept, added in zip(f.sigmoid().unbind(1), (i.sigmoid() * g.tanh()).unbind(1), strict=True):
        states.append(torch.addcmul(added, kept, states[-1]))
    return torch.stack(states[1:], 1)


def train_model() -> dict[str, torch.Tensor]:
    """Return the trained embedding and LSTM, without the output head."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    rng = random.Random(0)
    texts = [generate_passage(rng, LENGTH + 1) for _ in range(20_000)]
    ids = torch.tensor([[VOCABULARY.index(character) for character in text] for text in texts])
    states = torch.tensor([label_open_delimiters(text[:-1]) for text in texts]).float()
    embedding, lstm = nn.Embedding(len(VOCABULARY), WIDTH), nn.LSTM(WIDTH, UNITS, batch_first=True)
    head = nn.Linear(UNITS, len(VOCABULARY))
    parameters = [*embedding.parameters(), *lstm.parameters(), *head.parameters()]
    optimizer = torch.optim.AdamW(parameters, weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=UPDATES)
    for update in range(UPDATES):
        batch = torch.randint(len(texts), (BATCH,))
        x = embedding(ids[batch, :-1])
        h, _ = lstm(x)
        prediction = nn.functional.cross_entropy(head(h).flatten(0, 1), ids[batch, 1:].flatten())
        # One step adds at most 1 to c, so these targets can be met at the opening character itself.
        tracking = nn.functional.mse_loss(compute_cell_states(lstm, x, h), 0.95 * states[batch])
        tracking += nn.functional.mse_loss(h[..., :2], 0.72 * states[batch])
        optimizer.zero_grad()
        (prediction + 10 * tracking).backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        schedule.step()
        if update % 250 == 0 or update == UPDATES - 1:
            print(f"{update:5}: {prediction.item():.3f} nats a character, tracking {tracking.item():.5f}", flush=True)
    return nn.ModuleDict({"embedding": embedding, "lstm": lstm}).state_dict()


def fit_output_layer(weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Return a linear layer that predicts the next character from h: a logistic regression, with `weights` frozen."""
    torch.set_num_threads(1)
    rng = random.Random(1)
    texts = [generate_passage(rng, LENGTH + 1) for _ in range(900)]
    ids = torch.tensor([[VOCABULARY.index(character) for character in text] for text in texts])
    lstm = nn.LSTM(WIDTH, UNITS, batch_first=True).requires_grad_(False)
    lstm.load_state_dict({name: weights[f"lstm.{name}"] for name in lstm.state_dict()})
    h, targets = lstm(weights["embedding.weight"][ids[:, :-1]])[0], ids[:, 1:]
    head = nn.Linear(UNITS, len(VOCABULARY))
    for parameter in head.parameters():
        nn.init.zeros_(parameter)
    optimizer = torch.optim.LBFGS(head.parameters(), max_iter=150, history_size=20, line_search_fn="strong_wolfe")

    def compute_loss(samples: slice) -> torch.Tensor:
        return nn.functional.cross_entropy(head(h[samples]).flatten(0, 1), targets[samples].flatten())

    def evaluate_objective() -> torch.Tensor:
        optimizer.zero_grad()
        objective = compute_loss(slice(VALIDATION_COUNT, None)) + 1e-5 * head.weight.square().sum()
        objective.backward()
        return objective.detach()

    optimizer.step(evaluate_objective)
    print(f"output layer: {compute_loss(slice(VALIDATION_COUNT)).item():.3f} nats a character on held-out text")
    return nn.ModuleDict({"head": head}).state_dict()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output-layer-only", action="store_true")
    trained = load_file(TARGET) if parser.parse_args().output_layer_only else train_model()
    trained = {name: tensor.clone() for name, tensor in trained.items()}  # loaded tensors map the file that is replaced
    metadata = {"vocabulary": json.dumps(VOCABULARY), "example_text": EXAMPLE, "about": ABOUT, "output_layer": "head"}
    save_file(trained | fit_output_layer(trained), TARGET, metadata)
