"""Draws one picture with Gesso and one with diffusers, from one seed, for each model of the catalog.

    pip install torch torchvision 'diffusers>=0.44' transformers accelerate sentencepiece pillow
    python tools/real_weights.py [NAME ...]

It writes results.md, sheet.png, and each model's pictures and log. Gesso runs what `gesso pull` fetches, with
its official settings but for Euler's sampler. diffusers loads the makers' own repository and takes its noise
levels from there, so a wrong default shows too. Both downloads are kept: twice the sizes in docs/models.md.
Gated models need HF_TOKEN. The status is 1 if any model fails; the others still run.
"""

import argparse
import json
import math
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

TOOLS = Path(__file__).resolve().parent
PROMPT = "A red fox asleep on a stack of old books beside a window, with a small sign that says hello"
NEGATIVE_PROMPTS = {
    "anima": "blurry"
}  # diffusers encodes an empty one otherwise than its makers' ComfyUI does
CELL, CAPTION = 384, 20  # pixels of the sheet

REPOSITORIES = {
    "klein-4b": "black-forest-labs/FLUX.2-klein-4B",
    "klein-base-4b": "black-forest-labs/FLUX.2-klein-base-4B",
    "klein-9b": "black-forest-labs/FLUX.2-klein-9B",
    "klein-base-9b": "black-forest-labs/FLUX.2-klein-base-9B",
    "flux3-klein": "black-forest-labs/flux-3-image-klein",
    "flux3-klein-base": "black-forest-labs/flux-3-image-klein-base",
    "anima": "circlestone-labs/Anima-Base-v1.0-Diffusers",
    "krea2": "krea/Krea-2-Turbo",
    "krea2-raw": "krea/Krea-2-Raw",
    "sdxl": "stabilityai/stable-diffusion-xl-base-1.0",
    "sd15": "stable-diffusion-v1-5/stable-diffusion-v1-5",
    "z-image-turbo": "Tongyi-MAI/Z-Image-Turbo",
    "z-image": "Tongyi-MAI/Z-Image",
    "flux1-dev": "black-forest-labs/FLUX.1-dev",
    "flux1-schnell": "black-forest-labs/FLUX.1-schnell",
    "flux1-kontext": "black-forest-labs/FLUX.1-Kontext-dev",
    "qwen-image-21": "Qwen/Qwen-Image-2.1",
    "qwen-image-21-turbo": "Qwen/Qwen-Image-2.1-Turbo",
}


class Failure(Exception):
    pass


@dataclass
class Result:
    name: str  # with any tag
    folder: Path
    settings: str = ""
    device: str = ""
    seconds: tuple[float, ...] = ()  # Gesso's, then diffusers', with loading
    psnr: float | None = None
    failure: str = ""


def run(what: str, command: list[object], folder: Path) -> float:
    """Appends the output to the model's log, and returns the seconds taken."""
    log, start = folder / "log.txt", time.monotonic()
    with log.open("a") as file:
        status = subprocess.call(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=file, stderr=file)
    if status != 0:
        lines = log.read_text(errors="replace").strip().splitlines() or [""]
        cause = next((line for line in reversed(lines) if line.startswith("gesso: ")), lines[-1])
        raise Failure(f"{what} ended with status {status}: {cause}")
    return time.monotonic() - start


def pixels(path: Path) -> np.ndarray:
    picture = Image.open(path).convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB"))


def psnr(a: np.ndarray, b: np.ndarray) -> float:
    if a.shape != b.shape:
        raise Failure(f"the pictures have the sizes {a.shape} and {b.shape}")
    error = np.mean((a.astype(np.float64) - b) ** 2)
    return 10 * math.log10(255**2 / error) if error else math.inf


def compare(result: Result, options: argparse.Namespace) -> None:
    folder, name = result.folder, result.name.partition(":")[0]
    run("gesso pull", [options.gesso, "pull", result.name], folder)
    job: list[object] = [
        "-p",
        options.prompt,
        "-s",
        options.seed,
        "--rng",
        "cpu",
        "--sampling-method",
        "euler",
    ]
    job += ["-n", NEGATIVE_PROMPTS.get(name, "")]
    job += [
        "--no-prompt-weights",
        "--backend",
        options.backend,
        "--precision",
        "f32" if options.f32 else "auto",
    ]
    job += ["-W", options.size, "-H", options.size] if options.size else []
    job += ["--steps", options.steps] if options.steps else []
    files = ["-o", folder / "gesso.png", "--report", folder / "report.json"]
    result.seconds = (run("gesso run", [options.gesso, "run", result.name, *job, *files], folder),)
    report = json.loads((folder / "report.json").read_text())
    result.settings = "{variant}, {width}x{height}, {steps} steps, CFG {cfg_scale:g}".format(**report)
    result.device = "{backend}, {compute_type}".format(**report)

    task = {key: report[key] for key in ("width", "height", "steps", "cfg_scale")}
    task |= {"name": name, "repository": REPOSITORIES[name], "prompt": options.prompt, "seed": options.seed}
    task |= {
        "negative_prompt": NEGATIVE_PROMPTS.get(name),
        "f32": options.f32,
        "output": str(folder / "diffusers.png"),
    }
    result.seconds += (
        run("diffusers", [options.python, TOOLS / "real_weights_diffusers.py", json.dumps(task)], folder),
    )
    result.psnr = psnr(pixels(folder / "gesso.png"), pixels(folder / "diffusers.png"))
    if result.psnr < options.least_db:
        raise Failure(f"under {options.least_db:g} dB")


def table(results: list[Result]) -> str:
    rows = [["Model", "Settings", "Device", "Gesso, s", "diffusers, s", "PSNR, dB", "Failure"], ["---"] * 7]
    for r in results:
        seconds = [f"{value:.0f}" for value in r.seconds] + [""] * (2 - len(r.seconds))
        failure = "".join(f"\\{c}" if c in "\\|<>*_`[" else c for c in r.failure)
        rows.append(
            [r.name, r.settings, r.device, *seconds, "" if r.psnr is None else f"{r.psnr:.1f}", failure]
        )
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def sheet(results: list[Result]) -> Image.Image:
    """A row for each model: Gesso's picture, then diffusers'."""
    page = Image.new("RGB", (2 * CELL, len(results) * (CAPTION + CELL)), "white")
    for row, result in enumerate(results):
        for column, program in enumerate(("Gesso", "diffusers")):
            left, top = column * CELL, row * (CAPTION + CELL)
            path = result.folder / f"{program.lower()}.png"
            caption = f"{result.name}: {program}" + ("" if path.exists() else " made no picture")
            ImageDraw.Draw(page).text((left + 4, top + 4), caption, "black")
            if path.exists():
                page.paste(Image.fromarray(pixels(path)).resize((CELL, CELL)), (left, top + CAPTION))
    return page


def catalog(gesso: str) -> list[str]:
    listing = subprocess.run([gesso, "list", "--json"], check=True, stdout=subprocess.PIPE).stdout
    names = [model["name"] for model in json.loads(listing)["models"]]
    return [name for name in names if ":" not in name and name != "flux1-fill"]  # Fill needs a picture


def read_options() -> argparse.Namespace:
    built = TOOLS.parent / "build/bin/gesso"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "names", nargs="*", help="such as sd15 or klein-4b:q8_0; by default the whole catalog"
    )
    parser.add_argument("--out", type=Path, default=Path("real-weights"), help="a new or empty folder")
    parser.add_argument("--gesso", default=str(built) if built.exists() else "gesso", help="the program")
    parser.add_argument("--python", default=sys.executable, help="the interpreter that has diffusers")
    parser.add_argument("--backend", default="auto", help="Gesso's device; diffusers takes CUDA if it can")
    parser.add_argument("--f32", action="store_true", help="both compute in f32")
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--seed", type=int, default=42)
    parser.add_argument("--size", type=int, help="the side in pixels, in place of the official one")
    parser.add_argument("--steps", type=int, help="in place of the official number")
    parser.add_argument("--least-db", type=float, default=0, help="a lower PSNR is a failure")
    options = parser.parse_args()
    if not shutil.which(options.gesso):
        parser.error(f"there is no program {options.gesso}. Run make, or name it with --gesso.")
    if options.out.exists() and (not options.out.is_dir() or any(options.out.iterdir())):
        parser.error(f"{options.out} is in use. Name another folder with --out.")
    options.names = list(dict.fromkeys(options.names or catalog(options.gesso)))
    for name in options.names:
        model, _, tag = name.partition(":")
        if model not in REPOSITORIES or not f"q{tag}".replace("_", "").isalnum():
            parser.error(f"no model is named {name}. The names are {', '.join(REPOSITORIES)}.")
    return options


def main() -> int:
    options, results = read_options(), []
    for name in options.names:
        result = Result(name, options.out / name.replace(":", "-"))
        result.folder.mkdir(parents=True, exist_ok=True)
        print(f"{name}: see {result.folder / 'log.txt'}", file=sys.stderr, flush=True)
        try:
            compare(result, options)
        except Failure as failure:
            result.failure = str(failure)
        results.append(result)
        (options.out / "results.md").write_text(table(results))  # after each, since a whole run takes hours
        sheet(results).save(options.out / "sheet.png")
    print(table(results), end="")
    return int(any(result.failure for result in results))


if __name__ == "__main__":
    sys.exit(main())
