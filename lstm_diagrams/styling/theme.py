"""Colours, from a built-in theme or a user's TOML file.

A colour is '#rrggbb'. In the theme `auto` it is a pair, '#rrggbbrrggbb': light scheme, then dark. A pair is mixed like
any other colour, so drawing code needs no second pass; only the exporters separate it.
"""

import os
import re
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

from lstm_diagrams.common.errors import Error, suggest_name
from lstm_diagrams.common.file_io import StrPath, check_keys, check_user_file, list_templates, read_toml


class SignalColours(NamedTuple):
    """The colour of a signal's wires and outlines, and the colour of its text."""

    line: str
    text: str


class Theme(NamedTuple):
    """The fields are the keys of a theme file, which templates/themes/light.toml explains."""

    name: str
    background: str
    ink: str
    muted: str
    body: str
    border: str
    lane: str
    rule: str
    key: str
    card: str
    layer_fill: str | None
    operation_fill: str | None
    negative: str
    positive: str
    accent: str
    hues: Mapping[str, SignalColours]

    @property
    def has_grey_signs(self) -> bool:
        """Whether `negative` and `positive` are both grey, so that a diverging scale would not show a sign."""
        channels = (bytes.fromhex(colour[1:7]) for colour in (self.negative, self.positive))
        return all(max(rgb) - min(rgb) < 24 for rgb in channels)

    def tint_colour(self, colour: str, amount: float = 0.12) -> str:
        """Return the value labels' background mixed with the fraction `amount` of `colour`."""
        return mix_colours(self.card, colour, amount)


_COLOUR_KEYS = Theme._fields[1:-1]


@lru_cache(maxsize=4096)
def mix_colours(start_colour: str, end_colour: str, fraction: float) -> str:
    """Interpolate linearly from `start_colour` (`fraction` 0) to `end_colour` (`fraction` 1)."""
    fraction = min(1.0, max(0.0, fraction))
    pairs = zip(bytes.fromhex(start_colour[1:]), bytes.fromhex(end_colour[1:]), strict=True)
    return "#" + bytes(round(start + (end - start) * fraction) for start, end in pairs).hex()


def split_colour(colour: str) -> list[str]:
    """Return the '#rrggbb' of each colour scheme: the light and the dark one of a pair, or else `colour` itself."""
    return ["#" + colour[start : start + 6] for start in range(1, len(colour), 6)]


def join_colours(colours: Iterable[str]) -> str:
    """Combine the per-scheme `colours` into one colour value; the inverse of `split_colour`."""
    return "#" + "".join(colour[1:] for colour in colours)


def get_light_colour(colour: str) -> str:
    """Return the light-scheme variant of `colour`, for formats that support only one colour scheme."""
    return colour[:7]


def list_theme_names() -> list[str]:
    """Return the names of the built-in themes."""
    return [*list_templates("themes"), "auto"]


def load_theme(name_or_path: StrPath = "light") -> Theme:
    """Return the built-in theme named `name_or_path`, or the theme read from that path."""
    name = os.fspath(name_or_path)
    if name in list_templates("themes"):
        return _load_built_in_theme(name)
    if name == "auto":
        return _pair_themes(_load_built_in_theme("light"), _load_built_in_theme("dark"))
    check_user_file(name, "theme", list_theme_names())
    return _read_theme_file(name)


def _pair_themes(light: Theme, dark: Theme) -> Theme:
    keys = (key for key in _COLOUR_KEYS if getattr(light, key))
    colours: dict[str, Any] = {key: join_colours((getattr(light, key), getattr(dark, key))) for key in keys}
    hues = {
        key: SignalColours(*map(join_colours, zip(hue, dark.hues[key], strict=True))) for key, hue in light.hues.items()
    }
    return light._replace(name="auto", hues=hues, **colours)


@cache
def _load_built_in_theme(name: str) -> Theme:
    if name != "light":
        return _read_theme_file(list_templates("themes")[name])
    table = read_toml(list_templates("themes")[name])
    hues = {key: SignalColours(**hue) for key, hue in table.pop("hues").items()}
    return Theme(name=name, layer_fill=None, operation_fill=None, hues=hues, **table)


def _read_theme_file(path: StrPath) -> Theme:
    table = read_toml(path)
    check_keys(table, ("base", "name", *_COLOUR_KEYS, "hues"), path)
    base_name = str(table.get("base", "light"))
    if base_name not in list_templates("themes"):
        raise Error(
            f"{path}: the base '{base_name}' is not a built-in theme. "
            f"{suggest_name(base_name, list_templates('themes'))}"
        )
    base = _load_built_in_theme(base_name)
    provided_hues = table.get("hues", {})
    if not isinstance(provided_hues, dict):
        raise Error(f"{path}: 'hues' must be a table: write [hues], then lines such as forget = \"#c93a28\".")
    check_keys(provided_hues, base.hues, f"{path}: [hues]")
    hues = {
        **base.hues,
        **{
            key: _parse_signal_colours(value, base.hues[key], f"{path}: hues.{key}")
            for key, value in provided_hues.items()
        },
    }
    colours: dict[str, Any] = {key: _parse_colour(table[key], f"{path}: {key}") for key in _COLOUR_KEYS if key in table}
    name = str(table.get("name", os.path.splitext(os.path.basename(path))[0]))
    return base._replace(name=name, hues=hues, **colours)


def _parse_signal_colours(value: object, base: SignalColours, location: str) -> SignalColours:
    if not isinstance(value, dict):
        return SignalColours(_parse_colour(value, location), _parse_colour(value, location))
    check_keys(value, SignalColours._fields, location)
    return base._replace(**{key: _parse_colour(colour, f"{location}.{key}") for key, colour in value.items()})


def _parse_colour(value: object, location: str) -> str:
    if not (isinstance(value, str) and re.fullmatch(r"#([0-9a-fA-F]{3}){1,2}", value)):
        raise Error(f'{location}: {value!r:.40} is not a colour. Write "#rrggbb" or "#rgb", such as "#c93a28".')
    return value.lower() if len(value) == 7 else "#" + "".join(2 * digit for digit in value[1:].lower())
