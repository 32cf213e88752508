"""Build and edit spans of LaTeX: templates, step indices, numbers and source text."""

import re
from collections.abc import Sequence

from lstm_diagrams.styling.name_symbols import format_text_as_latex
from lstm_diagrams.typesetting.line_layout import Span

DEFAULT_COLOUR = "#000000"  # callers colour by tag
_STEP_IN_LABEL = re.compile(r"([_^])t|(?<=[{(\[,< ])t(?:\s*([-+−]\s*1))?(?=\s*(?:[})\],>]|\\rangle))")


def fill_template(template: str, arguments: Sequence[tuple[Span, ...]]) -> tuple[Span, ...]:
    """Substitute `arguments` for #1 and #2 in `template`. Spans inside a script or group are merged into one."""

    def join_spans(spans: Sequence[Span], before: str, after: str) -> Span:
        tags = {span.tag for span in spans} - {""}
        return make_maths_span(before + format_latex_source(tuple(spans)) + after, tags.pop() if len(tags) == 1 else "")

    spans: list[Span] = []
    pieces = re.findall(r"(\^?)(\\sqrt\{|\{|\|)#(\d)[}|]|#(\d)|\^\{(\\top)\}|([^#^]+)", template)
    for caret, opening, grouped, bare, superscript, text in pieces:
        if caret or superscript:
            script = superscript or format_latex_source(arguments[int(grouped) - 1])
            base = spans.pop()
            needs_braces = "^" in base.text or "'" in base.text
            spans.append(
                join_spans([base], "{" if needs_braces else "", ("}" if needs_braces else "") + f"^{{{script}}}")
            )
        elif opening:
            spans.append(join_spans(arguments[int(grouped) - 1], opening, "|" if opening == "|" else "}"))
        else:
            spans += arguments[int(bare) - 1] if bare else [make_maths_span(text)]
    return tuple(spans)


def make_maths_span(text: str, tag: str = "") -> Span:
    """Return a maths span with the LaTeX source `text`, tagged with the signal `tag`."""
    return Span(text, DEFAULT_COLOUR, "maths", tag)


def format_step(time: str | int, shift: int) -> str:
    """Format the step `time` + `shift`, where `time` is a number, "t" or an offset such as "t-1"."""
    if not isinstance(time, str) or not time.startswith("t"):
        return str(int(time) + shift)
    offset = int(time[1:].replace("−", "-") or 0) + shift
    return f"t{offset:+}" if offset else "t"


def shift_label_step(label: tuple[Span, ...], tag: str, time: str | int, shift: int) -> tuple[Span, ...]:
    """Rewrite the step in `label` as `time` + `shift`. A label without a step gets a subscript where one is needed."""

    def shift_step(match: re.Match[str]) -> str:
        step = format_step(time, shift + int(re.sub(r"\s", "", match[2] or "0").replace("−", "-")))
        return f"{match[1]}{{{step}}}" if match[1] else step

    spans = [span._replace(tag=tag) for span in label]
    timed_indices = [
        index for index, span in enumerate(spans) if span.kind == "maths" and _STEP_IN_LABEL.search(span.text)
    ]
    for index in timed_indices:
        spans[index] = spans[index]._replace(text=_STEP_IN_LABEL.sub(shift_step, spans[index].text))
    if not timed_indices and (shift or (time != "t" and not tag.endswith("[t-1]"))):
        spans.append(make_maths_span(f"{{}}_{{{format_step(time, shift)}}}", tag))
    return tuple(spans)


def format_latex_number(text: str) -> str:
    """Format the number `text` as LaTeX, with a power of ten in place of an exponent."""
    digits, _, power = f"{float(text):g}".partition("e")
    return f"{digits} \\cdot 10^{{{int(power)}}}".removeprefix("1 \\cdot ") if power else digits


def format_latex_source(spans: tuple[Span, ...]) -> str:
    """Concatenate `spans` as LaTeX source, without redundant braces and spaces."""
    texts = [span.text if span.kind == "maths" else format_text_as_latex(span.text) for span in spans]
    joined = ""
    for text in texts:
        needs_space = text[:1].isalpha() and re.search(r"\\[A-Za-z]+$", joined)  # after a command's name
        joined += f" {text}" if needs_space else text
    joined = re.sub(r"([_^])\{([A-Za-z0-9])\}", r"\1\2", joined)
    return re.sub(r"(?<!\\) +(?=[ _^'}])", "", joined).strip()
