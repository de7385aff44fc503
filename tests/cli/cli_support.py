"""What the command-line tests share."""

import contextlib
import json
import os
import pty
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

RUN = "gesso run"
UPSCALER = Path(__file__).parent.parent / "upscale" / "data" / "real-x2.pth"
QUICK = ("-p", "a fox", "-W", 16, "-H", 16, "--steps", 2, "--cfg-scale", 1, "--backend", "cpu", "-t", 1)


@dataclass
class Picture:
    size: tuple
    format: str
    pixels: bytes
    parameters: str | None

    @property
    def settings(self):
        return json.loads(self.parameters.rpartition("\n")[2].partition(", SDCPP: ")[2])


def read_picture(path):
    with Image.open(path) as image:
        pixels = image.tobytes()
        return Picture(image.size, image.format, pixels, image.info.get("parameters"))


def write_picture(path, width=16, height=16, seed=0, parameters=None):
    """Seeded noise."""
    info = PngImagePlugin.PngInfo()
    if parameters is not None:
        info.add_text("parameters", parameters)
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(path, pnginfo=info)
    return path


def files_in(folder):
    """Every file and folder, hidden ones too."""
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*"))


class Cli:
    """Runs quick jobs on a tiny model, in an empty folder. Later flags replace those of QUICK."""

    def __init__(self, run, bin_dir, model_flags, folder):
        self.run, self.bin_dir, self.model_flags, self.folder = run, bin_dir, model_flags, folder

    def arguments(self, *flags, program="sd-cli", family="anima"):
        return [*program.split(), *self.model_flags(family), *QUICK, *flags]

    def argv(self, *flags, **choices):
        """For subprocess."""
        program, *rest = self.arguments(*flags, **choices)
        if rest[0] == "run" and not {"--from", "--prompts"} & {*rest}:
            rest[1:1] = ["--seed", 42]  # as the fixture `run` does
        return [self.bin_dir / program, *map(str, rest)]

    def __call__(self, *flags, program="sd-cli", family="anima", **options):
        return self.run(*self.arguments(*flags, program=program, family=family), cwd=self.folder, **options)

    def on_terminal(self, *flags, program=RUN, **variables):
        """All that a successful run sends to a terminal, which has these variables."""
        screen, terminal = pty.openpty()
        hints = ("TERM", "TERM_PROGRAM", "LC_TERMINAL", "TMUX", "STY")
        environment = {k: v for k, v in os.environ.items() if k not in hints} | variables
        argv, text = self.argv(*flags, program=program), b""
        with subprocess.Popen(argv, cwd=self.folder, stdout=terminal, env=environment) as process:
            os.close(terminal)
            with contextlib.suppress(OSError):  # how Linux says that the other side has closed
                while chunk := os.read(screen, 65536):
                    text += chunk
        os.close(screen)
        assert process.returncode == 0
        return text.decode()

    def picture(self, *flags, **options):
        saved = re.search(r"Saved (.*?) \(seed", self(*flags, **options).stdout)
        return read_picture(self.folder / (saved[1] if saved else "output.png"))

    def report(self, *flags, **options):
        self(*flags, "--report", "report.json", **options)
        return json.loads((self.folder / "report.json").read_text())

    def refusal(self, *flags, **options):
        """The one line of a run that fails before any work and leaves nothing."""
        before = files_in(self.folder)
        done = self(*flags, status=1, **options)
        assert "loading tensors" not in done.stdout and "Sampling" not in done.stdout
        assert files_in(self.folder) == before
        assert done.stderr.count("\n") == 1, done.stderr
        return done.stderr
