"""Run every command and code block of the manual, page by page, and follow its links."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
pytestmark = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.mark.skipif(os.name == "nt", reason="the blocks are for a POSIX shell")
def test_documentation_code_blocks_run_without_errors(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    for package in re.findall(r"(?m)^(?:import|from) (torch|keras|onnx|pandas)\b", text):
        pytest.importorskip(package)
    if re.search(r'ld\.capture\("\w+\.onnx"', text):
        pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, block in re.findall(r"(?ms)^```(\w*)\n(.*?)^```", text):
        if language == "python":
            exec(compile(block, page.name, "exec"), names)
        elif language == "sh" and ".venv" not in block:  # .ci/run does the set-up itself
            script = f'lstm-diagrams() {{ "{sys.executable}" -m lstm_diagrams "$@"; }}\n{block}'
            result = subprocess.run(["bash", "-ec", script], capture_output=True, text=True)
            assert result.returncode == 0, block + result.stderr
        elif name := re.match(r"# (\S+\.toml)\n", block):
            Path(name[1]).write_text(block, encoding="utf-8")


def test_documentation_links_resolve(page):
    text = re.sub(r"(?ms)^```.*?^```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8")) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
