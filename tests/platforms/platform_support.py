"""What the checks of other platforms share. They are not named test_*, so `make test` leaves them out."""

import os
import subprocess
from pathlib import Path

import pictures
from cases import CASES
from PIL import Image
from shape_classifier import classify

ROOT = Path(__file__).resolve().parents[2]

DEMO = [
    "run",
    "demo",
    "-s",
    42,
    "-p",
    "a red triangle on a white background",
    "--precision",
    "f32",
    "--backend",
    "cpu",
]
SKETCH = [*DEMO, "--steps", 1]  # for qemu, which takes a hundred times as long as the processor
ODD_CASES = ["klein-emoji", "anima-odd", "krea2-odd"]


def launch(*command: object, status: int = 0, cwd: Path = ROOT, **variables: object) -> str:
    """Gives all that the command printed."""
    done = subprocess.run(
        [*map(str, command)],
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in variables.items()},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=3600,
    )
    output = done.stdout.decode(errors="replace")
    assert done.returncode == status, f"exit status {done.returncode}\n{output[-6000:]}"
    return output


def programs(build: Path) -> list[Path]:
    found = sorted((build / "tests" / "bin").glob("test_*"))
    assert found, f"{build} has no test programs"
    return found


def assert_is_demo(path: Path, native: Path) -> None:
    """The shape that was asked for, and no value more than one step from this machine's."""
    with Image.open(path) as image:
        assert classify(image)[:3] == ("red", "triangle", "white")
    assert abs(pictures.read(path).astype(int) - pictures.read(native)).max() <= 1


def assert_is_case(path: Path, name: str) -> None:
    pictures.assert_close(pictures.read(path), pictures.read(CASES[name].picture), "f32")
