"""Times one job in Gesso's sd-cli and in stable-diffusion.cpp's, from starting each to its saved picture.

    python bench/beside_peer.py build/bin/sd-cli "PEER/sd-cli --diffusion-fa" -- --diffusion-model ... -p cat

Each program is one argument, with any flags of its own, and may be given in several forms. The job's flags go
to all. The files should be in the page cache. A step is the median, the first left out. Of a batch, the last
picture's steps and decode count. With --steps-only the peer is stopped before it decodes, which under Vulkan
takes it far longer than a few steps.
"""

import argparse
import json
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from PIL import Image

COLUMNS = ("encode", "step", "sample", "decode", "whole")


def from_report(path: Path) -> dict[str, float]:
    report = json.loads(path.read_text())
    steps = report["step_seconds"]
    stages = {stage: report[f"{stage}_seconds"] for stage in ("encode", "sample", "decode")}
    return stages | {"step": statistics.median(steps[1:] or steps)}


def from_log(log: str) -> dict[str, float]:
    """The peer's stages include reading their weights."""
    found = re.findall(r"\| (\d+)/\d+ - ([\d.]+)(s/it|it/s)", log)
    seconds = {int(step): float(rate) if unit == "s/it" else 1 / float(rate) for step, rate, unit in found}
    names = {"encode": "get_learned_condition completed", "sample": "sampling completed", "decode": "decoded"}
    stages = {
        key: float(taken)
        for key, name in names.items()
        for taken in re.findall(rf"{name}, taking ([\d.]+)s", log)
    }
    steps = list(seconds.values())
    return stages | {"step": statistics.median(steps[1:] or steps)}


def run(command: list[str], limit: float, last_words: str | None) -> tuple[str, bool]:
    """Its output, and whether it succeeded or came as far as the last words."""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as process:
        timer = threading.Timer(limit, process.kill)
        timer.start()
        log, is_stopped = "", False
        for line in process.stdout or ():
            log += line
            if last_words and last_words in line:
                is_stopped = True
                process.kill()
        timer.cancel()
        return log, process.wait() == 0 or is_stopped


def measure(program: str, job: list[str], first: list[np.ndarray], options: argparse.Namespace) -> str:
    """One line of the table. `first` gains the first program's picture."""
    words = shlex.split(program)
    is_gesso = "--report" in subprocess.run([words[0], "--help"], capture_output=True, text=True).stdout
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.json"
        command = [
            *words,
            *job,
            "-o",
            f"{folder}/picture.png",
            *(("--report", str(report)) if is_gesso else ("-v",)),
        ]
        start = time.monotonic()
        stops = options.steps_only and not is_gesso
        log, succeeded = run(command, options.limit, "sampling completed" if stops else None)
        whole = time.monotonic() - start
        if not succeeded:
            return f"failed after {whole:.0f} s: {log[-300:]!r}"
        row = (from_report(report) if is_gesso else from_log(log)) | ({} if stops else {"whole": whole})
        line = "".join(f"{row[name]:9.4f}" if name in row else " " * 9 for name in COLUMNS)
        if stops:
            return line
        picture = np.asarray(Image.open(max(Path(folder).glob("*.png"))).convert("RGB"), float)
    if first:
        error = float(np.mean((picture - first[0]) ** 2))
        line += f"  {10 * np.log10(255**2 / max(error, 1e-9)):.1f} dB from the first"
    first.append(picture)
    buffers = re.findall(r"vae compute buffer size: ([\d.]+)", log)
    return line + (f", decodes in {max(map(float, buffers)):.0f} MiB" if buffers else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("programs", nargs="+", help="then --, and the job")
    parser.add_argument("--limit", type=float, default=3600, help="seconds for each program")
    parser.add_argument("--steps-only", action="store_true")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = parser.parse_args(sys.argv[1:split])
    first: list[np.ndarray] = []
    print("".join(f"{name:>9}" for name in COLUMNS))
    for program in options.programs:
        print(f"{measure(program, sys.argv[split + 1 :], first, options)}  [{program}]", flush=True)


if __name__ == "__main__":
    main()
