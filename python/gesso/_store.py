"""Models by name, through the program that downloads them."""

import json
import subprocess
from pathlib import Path

from ._errors import IoError
from ._native import prefix

FIELDS = {
    "diffusion model": "diffusion_model",
    "text encoder": "text_encoder",
    "autoencoder": "autoencoder",
    "CLIP-L text encoder": "clip_l",
}


def program() -> Path:
    return prefix() / "bin" / "gesso"


def resolve(options: dict[str, object]) -> dict[str, object]:
    """Replaces a name from `gesso list` by its files. A path that exists wins, as do parts that are given."""
    name = options["model"]
    if not isinstance(name, str) or name == "demo" or not name or "/" in name or Path(name).exists():
        return options
    done = subprocess.run([program(), "list", "--json"], capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode != 0:
        raise IoError(done.stderr.decode(errors="replace").strip())
    models = {model["name"].lower(): model for model in json.loads(done.stdout)["models"]}
    if name.lower().partition(":")[0] not in models:
        return options
    model = models.get(name.lower(), {"parts": []})
    found = {FIELDS[part["role"]]: part["path"] for part in model["parts"]} | {
        "variant": model.get("variant")
    }
    options = found | {key: value for key, value in options.items() if value is not None} | {"model": None}
    if not model["parts"] or not all(options.get(FIELDS[part["role"]]) for part in model["parts"]):
        raise IoError(f"{name} is not on this machine. Download it with: gesso pull {name}")
    return options
