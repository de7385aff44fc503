"""Makes a picture for each line of a file, on every card of a Ray cluster.

    pip install "ray[data]"
    python ray_dataset.py klein-4b prompts.txt /shared/pictures --workers 8

Every machine needs Gesso's Python package, the model, and the folder for the pictures. A line's number is its
seed and its picture's name, so a run that was stopped goes on where it was.
"""

import argparse
from pathlib import Path
from typing import Any

import gesso
import ray


class Painter:
    """Ray keeps one in each worker, so the model is loaded once for each card."""

    def __init__(self, model: str, folder: Path, device: str) -> None:
        self.engine = gesso.Engine(model, device=device)
        self.folder = folder

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        path = self.folder / f"{row['line']:08}.png"
        try:
            if not path.exists():  # gesso.save never leaves half a file
                gesso.save(self.engine.generate(row["prompt"], seed=int(row["line"])), path)
        except (gesso.BadArgument, gesso.BadResult, gesso.IoError, gesso.Unsupported) as error:
            return row | {"error": str(error)}
        return row | {"error": ""}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("prompts", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--device", default="cuda0", help="Ray shows each worker one NVIDIA card, as cuda0")
    options = parser.parse_args()

    lines = options.prompts.read_text(encoding="utf-8-sig").splitlines()
    rows = [{"line": number, "prompt": text} for number, text in enumerate(lines, 1) if text.strip()]
    options.folder.mkdir(parents=True, exist_ok=True)
    painted = ray.data.from_items(rows).map(
        Painter,
        fn_constructor_args=(options.model, options.folder.resolve(), options.device),
        compute=ray.data.ActorPoolStrategy(size=options.workers),
        num_gpus=0 if options.device == "cpu" else 1,
    )
    failures = [row for row in painted.iter_rows() if row["error"]]
    for row in failures:
        print(f"line {row['line']}: {row['error']}")
    return 1 if failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
