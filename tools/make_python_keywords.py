"""Writes python/gesso/_keywords.py, which tells type checkers and help() the library's options.
The package itself asks the library, so it takes a new option at once.

    python tools/make_python_keywords.py [BUILD]
"""

import ctypes as c
import json
import sys
import textwrap
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TYPES = {
    "switch": "bool",
    "integer": "int",
    "number": "float",
    "numbers": "Sequence[float]",
    "text": "str",
    "path": "Path",
    "picture": "Picture | Path",
    "pictures": "Sequence[Picture | Path]",
}
ELSEWHERE = {"model", "prompt", "preview", "from_picture"}  # positional, or with a type of their own
OWN_HELP = {  # of the keywords that the table lacks, or that mean something else there
    "seed": "64 bits: 42, or below 0 for a random one",
    "preview": "none, linear, tiny or full: how on_preview's pictures are made",
    "loras": "each LoRA's path and its strength, as a mapping or as pairs",
    "lora_encoder_strengths": "their strengths in the text encoders, if those differ",
    "defaults": "official or sd_cpp: whose settings stand for those that are absent",
    "on_progress": "called with a Progress",
    "on_preview": "called with the picture so far, and the step",
    "on_warning": "called with a message, in place of warnings.warn",
}
HEAD = '''"""The keywords, for type checkers and help(). Written by tools/make_python_keywords.py."""

from collections.abc import Sequence
from typing import TypedDict

from PIL import Image

from ._options import OwnKeywords, Path, Picture


class Repeating(TypedDict, total=False):
    from_picture: Image.Image | Path | None
'''
CLASSES = {
    "devices": "DeviceOptions(TypedDict, total=False)",
    "model": "EngineOptions(DeviceOptions, Repeating, total=False)",
    "job": "Request(OwnKeywords, Repeating, total=False)",
}


def listing(constant: str, helps: dict[str, str]) -> str:
    lines = (
        textwrap.fill(f"  {name:<23} {words.replace('`', '')}", 100, subsequent_indent=" " * 26)
        for name, words in helps.items()
    )
    return f'\n{constant} = """\\\n' + "\n".join(lines) + '\n"""\n'


def source(options: list[dict[str, Any]]) -> str:
    text = HEAD
    for scope, heading in CLASSES.items():
        text += f"\n\nclass {heading}:\n"
        for row in options:
            if row["scope"] == scope and row["name"] not in ELSEWHERE:
                kind = "path" if row["name"] == "hires_upscaler" else row["kind"]
                own = TYPES[kind]
                if row["repeats"] and row["name"] != "references":
                    one = TYPES["picture" if kind == "pictures" else kind]
                    own = f"{one} | Sequence[{one}]"
                text += f"    {row['name']}: {own} | None\n"
    text += "\n\nclass AllOptions(EngineOptions, Request):\n    pass\n\n"
    helps = {row["name"]: row["help"] for row in options if row["scope"] != "job" and row["name"] != "model"}
    text += listing("ENGINE_KEYWORDS", helps)
    helps = {row["name"]: row["help"] for row in options if row["scope"] == "job"}
    return text + listing("JOB_KEYWORDS", helps | OWN_HELP)


def main() -> None:
    build = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "build"
    table = c.c_char_p()
    c.CDLL(str(build.absolute() / "lib" / "libgesso.so.0")).gesso_options(c.byref(table), None)
    (ROOT / "python/gesso/_keywords.py").write_text(source(json.loads(table.value or b"")["options"]))


if __name__ == "__main__":
    main()
