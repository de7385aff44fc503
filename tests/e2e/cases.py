"""The jobs of expected/cases.json. Each has a picture, expected/NAME.png, from tools/make_expected.py.

A case that is named after its family also has tensors, in expected/FAMILY.safetensors.
"""

import json
from dataclasses import dataclass
from pathlib import Path

EXPECTED = Path(__file__).parent / "expected"


@dataclass(frozen=True)
class Case:
    name: str
    family: str
    prompt: str
    negative_prompt: str
    width: int
    height: int
    steps: int
    cfg_scale: float
    seed: int
    rng: str
    sampler: str
    scheduler: str
    pieces: list | None = None  # what a prompt with brackets means: [text, weight] for each run

    @property
    def picture(self):
        return EXPECTED / f"{self.name}.png"

    @property
    def flags(self):
        return [
            *("-p", self.prompt, "-n", self.negative_prompt, "-W", self.width, "-H", self.height),
            *("--steps", self.steps, "--cfg-scale", self.cfg_scale, "-s", self.seed, "--rng", self.rng),
            *("--sampling-method", self.sampler, "--scheduler", self.scheduler),
        ]


def load():
    listing = json.loads((EXPECTED / "cases.json").read_text(encoding="utf-8"))
    for name, own in listing["cases"].items():
        fields = listing["defaults"] | own
        fields["prompt"] = fields["prompt"] * fields.pop("repeat", 1) + fields.pop("ending", "")
        yield Case(name=name, **fields)


CASES = {case.name: case for case in load()}
