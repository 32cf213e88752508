"""Time the animation and the explorer. The explorer's steps are timed in the system's Chromium.

Usage: python benchmarks/animation.py
"""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import lstm_diagrams as ld

FRAMES, UNITS, STEPS, ROUNDS = 50, 128, 1000, 5
# From the key's event to the end of the frame that shows it, without the wait for that frame to begin.
STEP_CHANGES = """async () => {
    const times = [];
    for (let count = 0; count < 100; count++) {
        await new Promise(requestAnimationFrame);
        const start = performance.now();
        document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowLeft", bubbles: true }));
        const channel = new MessageChannel();
        await new Promise((painted) => { channel.port1.onmessage = painted; channel.port2.postMessage(0); });
        times.push(performance.now() - start);
    }
    return times;
}"""


def time_command(command, units, steps, suffix):
    model = ld.load("lstm", hidden_size=units, input_size=units)
    x = np.random.default_rng(0).normal(size=(steps, units))
    start = time.perf_counter()
    content = command(model, input=x).to_bytes(suffix)
    return time.perf_counter() - start, content


def time_step_changes(content):
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        path = Path(directory, "page.html")
        path.write_bytes(content)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 1100})
        page.goto(path.as_uri())
        return min((page.evaluate(STEP_CHANGES) for _ in range(ROUNDS)), key=statistics.median)


def main():
    print("| Figure, with the model's run | Time | Size | Target |")
    print("|---|---:|---:|---|")
    for suffix in (".gif", ".svg"):
        for units in (3, 32, UNITS):
            seconds, content = time_command(ld.animate, units, FRAMES, suffix)
            name = f"`animate` as {suffix[1:].upper()}, {units} units × {FRAMES} steps"
            print(f"| {name} | {seconds:.2f} s | {len(content) / 1e6:.2f} MB | 5 s, 3 MB |")
    seconds, content = time_command(ld.explore, UNITS, STEPS, ".html")
    print(f"| `explore`, {UNITS} units × {STEPS:,} steps | {seconds:.2f} s | {len(content) / 1e6:.1f} MB | |")
    times = time_step_changes(content)
    for name, value in (
        ("median", statistics.median(times)),
        ("95th percentile", statistics.quantiles(times, n=20)[-1]),
    ):
        print(f"| A step change on that page, {name} | {value:.1f} ms | | 16 ms |")


if __name__ == "__main__":
    main()
