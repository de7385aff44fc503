"""Writes assets/font/glyphs.png, the letters with which apps/cli/sheet.c labels a grid.

python tools/make_font.py /usr/share/fonts/truetype/dejavu/DejaVuSansMono.ttf
"""

import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

WIDTH, HEIGHT, ACROSS = 20, 40, 64
END = 0x500  # Latin, Greek and Cyrillic lie below
IN_PLACE_OF_CONTROLS = {1: "\N{HORIZONTAL ELLIPSIS}"}  # the others are drawn as a missing letter is
GREYS = 8


def main() -> None:
    font = ImageFont.truetype(sys.argv[1], 33, layout_engine=ImageFont.Layout.BASIC)
    glyphs = Image.new("L", (ACROSS * WIDTH, END // ACROSS * HEIGHT))
    for code in range(END):
        glyph = Image.new("L", (WIDTH, HEIGHT), 255)
        letter = IN_PLACE_OF_CONTROLS.get(code, chr(code) if code >= ord(" ") else "\u4e00")
        ImageDraw.Draw(glyph).text((0, 31), letter, fill=0, font=font, anchor="ls")
        glyphs.paste(glyph, (code % ACROSS * WIDTH, code // ACROSS * HEIGHT))
    glyphs = glyphs.point(lambda grey: round(grey * (GREYS - 1) / 255) * 255 // (GREYS - 1))
    glyphs.save(Path(__file__).resolve().parent.parent / "assets/font/glyphs.png", optimize=True)


if __name__ == "__main__":
    main()
