"""Makes tests/comfy/krita/expected: what ComfyUI draws, with the add-ons of Krita AI Diffusion, of
krita_cases.py and of the graphs that tools/run_krita_client.py has recorded.

    python tools/make_krita_expected.py COMFYUI_FOLDER TOOLING_NODES_FOLDER INPAINT_NODES_FOLDER

The last two are checkouts of Acly/comfyui-tooling-nodes 3.3.0 and Acly/comfyui-inpaint-nodes. The rest is as
in make_comfy_expected.py. Graphs with a Navier-Stokes fill or an IP-Adapter are left out.
"""

import asyncio
import importlib
import json
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

from make_comfy_expected import draw, sizes_of, start_comfyui, wrapped
from PIL import Image

# isort: split
import krita_cases
from graph_cases import CUTOUT, graph_of, n, saved
from graph_models import write_kit


def from_cache(graph: dict[str, Any], cache: Any) -> dict[str, Any]:
    """Gives the add-on the graph's pictures, and has the result saved as a file."""
    for name, data in krita_cases.pictures_of(graph).items():
        cache.insert(name, data, "image/png")
    return {
        key: saved(node["inputs"]["images"]).node if node["class_type"] == "ETN_SaveImageCache" else node
        for key, node in graph.items()
    }


class MinusOne:
    """A node that puts -1 into a picture where its mask is, which is what InpaintPreprocessor does."""

    RETURN_TYPES, FUNCTION = ("IMAGE",), "mark"

    @staticmethod
    def INPUT_TYPES() -> dict[str, Any]:
        return {"required": {"image": ("IMAGE",), "mask": ("MASK",)}}

    def mark(self, image: Any, mask: Any) -> tuple[Any]:
        return (image.masked_fill(mask[..., None] > 0.5, -1),)


def narrow_head(original: Any, head: Any) -> None:
    original(head)
    head.head.data = head.head.data[: krita_cases.WIDTHS[0]]


def main() -> None:
    checkout, *add_ons = sys.argv[1:]
    with tempfile.TemporaryDirectory() as name:
        base = write_kit(krita_cases.write_folder(Path(name)), "sd1")
        start_comfyui(checkout, base)
        nodes, execution = importlib.import_module("nodes"), importlib.import_module("execution")
        for folder in add_ons:
            assert asyncio.run(nodes.load_custom_node(folder)), folder
        tooling, inpaint = (
            sys.modules[nodes.NODE_CLASS_MAPPINGS[known].__module__]
            for known in ("ETN_LoadImageCache", "INPAINT_ColorMatch")
        )
        sys.modules["inpaint_nodes"] = inpaint
        graphs = {
            f"{kit}-{case}": graph_of(saved(images))
            for kit, cases in krita_cases.CASES.items()
            for case, images in cases.items()
        } | {
            case: from_cache(graph, tooling.image_cache)
            for case, graph in krita_cases.recorded().items()
            if not any(word in json.dumps(graph) for word in ("navier-stokes", "IPAdapter"))
        }
        nodes.NODE_CLASS_MAPPINGS["MinusOne"] = MinusOne
        marked = n.MinusOne(image=CUTOUT, mask=krita_cases.HOLE)
        graphs["sd1-holes"] = graph_of(saved(krita_cases.repainted(marked)))
        executor = execution.PromptExecutor(
            mock.MagicMock(client_id=None), execution.CacheType.CLASSIC, {"ram": 0, "ram_inactive": 0}
        )
        (krita_cases.FOLDER / "expected").mkdir(exist_ok=True)
        for case, graph in graphs.items():
            with sizes_of(case.split("-")[0]), wrapped("inpaint_nodes.InpaintHead.__init__", narrow_head):
                pixels = draw(executor, graph, base)
            Image.fromarray(pixels).save(krita_cases.FOLDER / "expected" / f"{case}.png", optimize=True)
            print(f"{case}: {pixels.shape}, deviation {pixels.std():.0f}", flush=True)


if __name__ == "__main__":
    main()
