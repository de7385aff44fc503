"""Times `gesso list` and the server's listing on a ComfyUI folder of 2,000 files.

    python bench/library.py GESSO FOLDER

FOLDER is filled with 200 tiny models, their parts, and 1,798 small LoRAs, each with a preview and a Civitai
file of 20 KB beside it. Only the first listing depends on how many tensors a file has.
"""

import json
import re
import shutil
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

import numpy as np
import random_model

sys.path.append(str(random_model.TESTS / "e2e"))

from containers import write_safetensors  # noqa: E402
from tiny_models import write_family  # noqa: E402

MODELS, LORAS, LAYERS, REPEATS = 200, 1798, 10, 7


def fill(home: Path) -> None:
    models, tiny = home / "ComfyUI/models", home / "tiny"
    write_family(tiny, "anima")
    layer = {"lora_down.weight": np.zeros((1, 2)), "lora_up.weight": np.zeros((2, 1)), "alpha": np.zeros(1)}
    tensors: dict[str, object] = {
        f"lora_unet_output_blocks_0_1_transformer_blocks_{i}_attn1_to_q.{name}": values.astype(np.float32)
        for i in range(LAYERS)
        for name, values in layer.items()
    }
    write_safetensors(tiny / "lora.safetensors", tensors)
    files = {"text_encoders/qwen_3_06b_base": "encoder", "vae/qwen_image_vae": "vae"}
    files |= {f"diffusion_models/model_{i}": "dit" for i in range(MODELS)}
    files |= {f"loras/{i % 20}/lora_{i}": "lora" for i in range(LORAS)}
    for name, source in files.items():
        path = models / f"{name}.safetensors"
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(tiny / f"{source}.safetensors", path)
        if source == "lora":
            path.with_suffix(".preview.png").touch()
            about = {"trainedWords": [path.stem], "description": "words " * 3400}
            path.with_suffix(".civitai.info").write_text(json.dumps(about))


def measure(what: str, action: Callable[[], object], repeats: int = REPEATS) -> None:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - start)
    print(f"{what}: {statistics.median(seconds):.2f} s")


def main() -> None:
    gesso, home = (Path(argument).resolve() for argument in sys.argv[1:])
    if not (home / "tiny").exists():
        fill(home)
    shutil.rmtree(home / ".cache/gesso", ignore_errors=True)
    env = {"HOME": str(home)}

    def list_files() -> None:
        listing = subprocess.run([gesso, "list", "--json"], env=env, capture_output=True, check=True)
        assert sum(entry["ready"] for entry in json.loads(listing.stdout)["library"]) == MODELS + LORAS + 2

    measure("gesso list, without an index", list_files, 1)
    measure("gesso list", list_files)
    start = time.perf_counter()
    command = [str(gesso), "serve", "--listen-port", "0"]
    with subprocess.Popen(command, env=env, cwd=home, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            url = next(
                found[1] for line in server.stdout if (found := re.search(r"listening on: (\S+)", line))
            )
            print(f"gesso serve, until it listens: {time.perf_counter() - start:.2f} s")
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            measure("GET /gesso/v1/library", lambda: opener.open(f"{url}/gesso/v1/library").read())
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
