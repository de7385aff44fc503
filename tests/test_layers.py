"""No folder of the source includes a header of one above it."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# The build lists the library's folders from the bottom up.
BUILD = (ROOT / "src/CMakeLists.txt").read_text()
CORE = re.search(r"foreach\(folder (.*?)\)", BUILD, re.DOTALL)[1].split()
CORE = list(dict.fromkeys(folder.split("/")[0] for folder in CORE))

# These reach the core through the public headers alone, so that they can be linked beside libgesso.so.
ABOVE = {
    "src/store": {"base"},
    "src/request": {"base", "store"},
    "apps/common": {"base", "store", "request"},
    "apps/download": {"base", "store", "common"},
    "apps/server": {"base", "store", "request", "common", "download"},
    "apps/cli": {"base", "store", "request", "common", "download", "server"},
}


# Graphs and plans are written against the interface that back ends implement.
INTERFACE = re.compile(r"backends/(backend|op)\.h")

ALLOWED = ABOVE | {f"src/{folder}": set(CORE[:index]) for index, folder in enumerate(CORE)}


def test_every_folder_has_a_place():
    folders = {
        f"{top}/{path.name}" for top in ("src", "apps") for path in (ROOT / top).iterdir() if path.is_dir()
    }
    assert folders == ALLOWED.keys()


def test_includes_lead_downwards():
    known = {Path(folder).name for folder in ALLOWED}
    upward = [
        f"{path.relative_to(ROOT)} includes {name}/"
        for folder, below in ALLOWED.items()
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".c", ".h", ".cu", ".cuh")
        for name in re.findall(r'#include "(\w+)/', INTERFACE.sub("", path.read_text()))
        if name in known - below - {Path(folder).name}
    ]
    assert upward == []
