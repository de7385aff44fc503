"""Times one job in Gesso's sd-cli and in stable-diffusion.cpp's, from starting each to its saved picture.

    python bench/beside_peer.py build/bin/sd-cli "PEER/sd-cli --diffusion-fa" -- --diffusion-model ... -p cat

Each program is one argument, with any flags of its own. The job's flags go to both. The files should be
in the page cache.
"""

import argparse
import json
import re
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

# Gesso's stages, and how the peer's log names them. The peer's include reading their weights.
STAGES = {"encode": "get_learned_condition", "sample": "sampling", "decode": "decode_first_stage"}


def launch(program: str, flags: list[str], picture: Path) -> tuple[float, str]:
    start = time.monotonic()
    command = [*shlex.split(program), *flags, "-o", str(picture)]
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, errors="replace")
    return time.monotonic() - start, done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("gesso")
    parser.add_argument("peer")
    parser.add_argument("job", nargs="+")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        own, other, report = (Path(temporary) / name for name in ("own.png", "other.png", "report.json"))
        whole, _ = launch(options.gesso, [*options.job, "--report", str(report)], own)
        ours = [*(json.loads(report.read_text())[f"{stage}_seconds"] for stage in STAGES), whole]
        whole, log = launch(options.peer, options.job, other)
        found = (re.findall(rf"{name} completed, taking ([\d.]+)s", log) for name in STAGES.values())
        theirs = [*(sum(map(float, times)) for times in found), whole]
        a, b = (np.asarray(Image.open(path).convert("RGB"), float) for path in (own, other))

    print(f"{'seconds':8}" + "".join(f"{name:>9}" for name in (*STAGES, "whole")))
    for name, row in (("Gesso", ours), ("peer", theirs), ("ratio", np.divide(theirs, ours).tolist())):
        print(f"{name:8}" + "".join(f"{value:9.2f}" for value in row))
    print(f"{10 * np.log10(255**2 / np.mean((a - b) ** 2)):.1f} dB between the pictures")


if __name__ == "__main__":
    main()
