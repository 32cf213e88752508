"""The heading of a panel that is compared with the same cell in another style."""

from lstm_diagrams.styling.render_context import Spans
from lstm_diagrams.styling.signal_formatter import SignalFormatter


def format_style_heading(formatter: SignalFormatter, style: str) -> tuple[Spans, Spans]:
    """Return the name of `style`, and a remark on how it shows time."""
    context = formatter.context
    # A backward cell gets its state from the next step, so time does not run left to right through its panel.
    has_remark = style == "paper" or (style == "olah" and not formatter.subject.is_backward)
    remark = context.format_message(f"time_{style}") if has_remark else ()
    return context.format_message(f"style_{style}", context.theme.ink, True), remark
