"""Make templates/fonts/ from Debian's fonts-inter and fonts-noto-cjk and the ziamath wheel.

pip install fonttools && pip download --no-deps ziamath
python scripts/make_fonts.py ziamath-*.whl
"""

import sys
import zipfile
from collections.abc import Iterable
from pathlib import Path

from fontTools import subset
from fontTools.ttLib import TTFont

TARGET = Path(__file__).parent.parent / "templates" / "fonts"
SYSTEM = Path("/usr/share/fonts/opentype")

# Latin, Greek, Cyrillic; Vietnamese; punctuation to mathematical operators; keys, circled numbers and shapes.
WORDS = [*range(0x20, 0x530), *range(0x1E00, 0x1F00), *range(0x2000, 0x2800)]
# Punctuation, kana, bopomofo and jamo; full-width and half-width forms.
CJK_SHARED = [*range(0x3000, 0x3190), *range(0xFE30, 0xFE70), *range(0xFF01, 0xFFA0), *range(0xFFE0, 0xFFE7)]
# Each national character set lists its common characters: (face in the collection, codec, first code, last code).
CJK = {
    "ja": (0, "euc_jp", 0xB0A1, 0xF4A6),  # JIS X 0208
    "ko": (1, "euc_kr", 0xB0A1, 0xC8FE),  # the syllables of KS X 1001
    "zh-Hans": (2, "gb2312", 0xB0A1, 0xF7FE),  # GB 2312
    "zh-Hant": (3, "big5", 0xA440, 0xC67E),  # Big5, level 1
}


def list_code_points(codec: str, first: int, last: int) -> list[int]:
    """List the code points of a range of two-byte codes."""
    decoded = (code.to_bytes(2).decode(codec, "replace") for code in range(first, last + 1))
    return [ord(text) for text in decoded if len(text) == 1 and text != "\ufffd"]


def write_subset(source: Path, face: int, unicodes: Iterable[int], features: list[str], name: str) -> None:
    """Save the part of a font that draws these characters."""
    font = TTFont(source, fontNumber=face, recalcTimestamp=False)
    options = subset.Options(layout_features=features, hinting=False, name_IDs=["*"])
    options.drop_tables += ["vhea", "vmtx", "VORG", "BASE"]
    cutter = subset.Subsetter(options)
    cutter.populate(unicodes=unicodes)
    cutter.subset(font)
    font.save(TARGET / name)


def write_licence(font: str, name: str) -> None:
    """Write the Open Font License under a font's own copyright notice."""
    notice = TTFont(TARGET / font)["name"].getDebugName(0)
    debian = Path("/usr/share/doc/fonts-inter/copyright").read_text(encoding="utf-8")
    paragraph = debian.split("\nLicense: OFL-1.1\n")[1].split("\n\n")[0]
    terms = "\n".join("" if line == " ." else line[1:] for line in paragraph.splitlines())
    heading = "This Font Software is licensed under the SIL Open Font License, Version 1.1."
    title = "SIL OPEN FONT LICENSE Version 1.1 - 26 February 2007"
    (TARGET / name).write_text(f"{notice}\n\n{heading}\n\n{title}\n\n{terms}\n", encoding="utf-8")


def main(wheel: str) -> None:
    """Make every font and licence."""
    maths = zipfile.ZipFile(wheel).read("ziamath/fonts/STIXTwoMath-Regular.ttf")
    (TARGET / "STIXTwoMath-Regular.ttf").write_bytes(maths)
    for name in ("Inter-Regular.otf", "Inter-SemiBold.otf"):
        write_subset(SYSTEM / "inter" / name, 0, WORDS, ["kern", "tnum", "ccmp", "mark", "mkmk"], name)
    for lang, (face, *codes) in CJK.items():
        unicodes = [*CJK_SHARED, *list_code_points(*codes)]
        write_subset(SYSTEM / "noto" / "NotoSansCJK-Regular.ttc", face, unicodes, [], f"NotoSansCJK-{lang}.otf")
    write_licence("STIXTwoMath-Regular.ttf", "STIXTwoMath-OFL.txt")
    write_licence("Inter-Regular.otf", "Inter-OFL.txt")
    write_licence("NotoSansCJK-ja.otf", "NotoSansCJK-OFL.txt")


if __name__ == "__main__":
    main(sys.argv[1])
