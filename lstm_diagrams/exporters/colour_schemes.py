"""Write colours for an SVG that follows the reader's colour scheme.

Light values are presentation attributes, which every renderer reads. Dark ones are `data-dark-*` attributes that a
style rule applies. A rule depends only on the attribute's value, so figures on one page cannot disturb one another.
"""

import re

from lstm_diagrams.styling.theme import split_colour

_DARK_ATTRIBUTE = re.compile(r' data-dark-(fill|stroke|display)="(#?\w+)"')


def format_colour(attribute: str, colour: str) -> str:
    """Return `attribute` ("fill" or "stroke") with a leading space, and its dark counterpart if `colour` is a pair."""
    if len(colour) <= len("#rrggbb"):
        return f' {attribute}="{colour}"'
    light, dark = split_colour(colour)
    return f' {attribute}="{light}" data-dark-{attribute}="{dark}"'


def render_dark_style(content: str) -> str:
    """Return the `<style>` element that applies the dark values in `content`, or "" if there are none."""
    if "data-dark-" not in content:
        return ""
    pairs = dict.fromkeys(_DARK_ATTRIBUTE.findall(content))
    rules = [f'[data-dark-{name}="{value}"]{{{name}:{value}}}' for name, value in pairs]
    # MkDocs Material's switch overrides the system's scheme, in both directions.
    system_rules = "".join(f"svg:not([data-md-color-scheme=default] *) {rule}" for rule in rules)
    switch_rules = "".join(f"[data-md-color-scheme=slate] {rule}" for rule in rules)
    return f"<style>@media (prefers-color-scheme: dark){{{system_rules}}}{switch_rules}</style>\n" if rules else ""
