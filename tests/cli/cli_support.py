"""What the command-line tests share."""

import json
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

QUICK = ("-p", "a fox", "-W", 16, "-H", 16, "--steps", 2, "--cfg-scale", 1, "--backend", "cpu", "-t", 1)


@dataclass
class Picture:
    size: tuple
    format: str
    pixels: bytes
    parameters: str | None

    @property
    def settings(self):
        return json.loads(self.parameters.rpartition(", SDCPP: ")[2])


def read_picture(path):
    with Image.open(path) as image:
        pixels = image.tobytes()
        return Picture(image.size, image.format, pixels, image.info.get("parameters"))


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
        return [self.bin_dir / program, *map(str, rest)]

    def __call__(self, *flags, program="sd-cli", family="anima", **options):
        return self.run(*self.arguments(*flags, program=program, family=family), cwd=self.folder, **options)

    def picture(self, *flags, **options):
        self(*flags, **options)
        return read_picture(self.folder / "output.png")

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
