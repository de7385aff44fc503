"""Makes tests/comfy/expected: what ComfyUI draws of graph_cases.py, and the shapes of its classes.

    python tools/make_comfy_expected.py COMFYUI_FOLDER [KIT[/CASE] ...]

The folder is a checkout of ComfyUI 0.30.0, and this runs with its requirements. The fixtures were made with
torch 2.13.0. ComfyUI validates and executes each graph with its own code, on the CPU in f32. It has the sizes
of some networks as constants, and knows others by a published width or depth, so those constants are replaced
by the kit's. A batch is kept as one picture, with its items from the top down.
"""

import asyncio
import contextlib
import importlib
import json
import logging
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

TESTS = Path(__file__).resolve().parent.parent / "tests"
EXPECTED = TESTS / "comfy/expected"
sys.path += [str(TESTS / folder) for folder in ("comfy", "control", "e2e", "edit", "families", "lora")]

from graph_cases import CASES, graph_of, saved  # noqa: E402
from graph_models import KITS, write_kit  # noqa: E402


def start_comfyui(checkout: str, base: Path) -> None:
    sys.path.insert(0, checkout)
    sys.argv = ["", "--cpu", "--force-fp32", "--fp32-text-enc", "--fp32-vae", "--base-directory", str(base)]
    importlib.import_module("comfy.options").enable_args_parsing()
    importlib.import_module("utils.install_util")  # before nodes.py puts another "utils" on the path
    nodes = importlib.import_module("nodes")
    importlib.import_module("server").PromptServer.instance = mock.MagicMock()
    logging.disable(logging.WARNING)
    asyncio.run(nodes.init_extra_nodes(init_custom_nodes=False, init_api_nodes=False))
    logging.disable(logging.NOTSET)


def wrapped(target: str, wrapper: Callable[..., Any]) -> Any:
    """A patch that gives `wrapper` the original as its first argument."""
    original = mock.patch(target).getter().__dict__[target.rsplit(".", 1)[1]]
    return mock.patch(target, lambda *arguments, **named: wrapper(original, *arguments, **named))


def with_keywords(target: str, sizes: dict[str, Any]) -> Any:
    return wrapped(
        f"{target}.__init__", lambda original, *arguments, **named: original(*arguments, **named | sizes)
    )


def with_config(target: str, change: Callable[[dict[str, Any]], dict[str, Any]]) -> Any:
    return wrapped(
        f"{target}.__init__",
        lambda original, own, config, *rest: original(own, config | change(config), *rest),
    )


Z_IMAGE = {
    "n_heads": 3,
    "n_kv_heads": 3,
    "axes_dims": [32, 48, 48],
    "axes_lens": [1536, 512, 512],
    "rope_theta": 256.0,
    "ffn_dim_multiplier": 8 / 3,
    "z_image_modulation": True,
    "time_scale": 1000.0,
    "pad_tokens_multiple": 32,
}


@contextlib.contextmanager
def sizes_of(kit: str) -> Iterator[None]:
    sizes, family = KITS[kit].sizes, kit.removesuffix("-wide")
    models, encoders = (
        importlib.import_module("comfy.supported_models"),
        importlib.import_module("comfy.sd").TEModel,
    )
    qwen = {"anima": encoders.QWEN3_06B, "krea2": encoders.QWEN3VL_4B}.get(family, encoders.QWEN3_4B)

    def clip(config: dict[str, Any]) -> dict[str, Any]:
        width = sizes["clip"][config["hidden_size"]]
        return {
            "hidden_size": width,
            "intermediate_size": 4 * width,
            "num_attention_heads": width // 64,
            "num_hidden_layers": 3,
        }

    def encoder(original: Any, tensors: dict[str, Any]) -> Any:
        is_clip = any("text_model" in name for name in tensors)
        return original(tensors) if is_clip else encoders.T5_XXL if "shared.weight" in tensors else qwen

    def denoiser(original: Any, *arguments: Any, **named: Any) -> Any:
        return (
            original(*arguments, **named)
            | sizes.get("denoiser", {})
            | (Z_IMAGE if family == "z-image" else {})
        )

    def eye(_: Any, tensors: dict[str, Any]) -> Any:
        vision = importlib.import_module("comfy.clip_vision")
        config = json.loads(
            Path(str(vision.__file__)).with_name(f"clip_vision_{sizes['eye']}.json").read_text()
        )
        model = vision.ClipVisionModel(config | {"num_hidden_layers": 2, "intermediate_size": 272})
        model.load_sd(tensors)
        return model

    patches = [
        with_config("comfy.clip_model.CLIPTextModel", clip),
        with_config("comfy.text_encoders.t5.T5", lambda _: sizes["t5"] | {"num_layers": 1}),
        *(
            with_config(f"comfy.text_encoders.{name}", lambda _: sizes["qwen"])
            for name in ("llama.Qwen3_06B", "llama.Qwen3_4B", "qwen3vl.Qwen3VL")
        ),
        mock.patch.dict(
            importlib.import_module("comfy.text_encoders.qwen3vl").QWEN3VL_VISION["qwen3vl_4b"],
            sizes.get("tower", {}),
        ),
        with_keywords("comfy.ldm.modules.diffusionmodules.model.Encoder", sizes.get("vae", {})),
        with_keywords("comfy.ldm.anima.model.LLMAdapter", sizes.get("adapter", {})),
        with_keywords("comfy.ldm.flux.redux.ReduxImageEncoder", sizes.get("redux", {})),
        wrapped("comfy.clip_vision.load_clipvision_from_sd", eye),
        wrapped("comfy.sd.detect_te_model", encoder),
        wrapped("comfy.model_detection.detect_unet_config", denoiser),
        mock.patch.object(
            models.SD15,
            "unet_config",
            {"use_linear_in_transformer": False, "adm_in_channels": None, "use_temporal_attention": False},
        ),
        mock.patch.object(models.SDXL, "unet_config", {"transformer_depth": [0, 0, 1, 1, 1, 1]}),
        mock.patch.object(models.SDXLRefiner, "unet_config", {"transformer_depth": [0, 0, 1, 1, 1, 1, 0, 0]}),
        mock.patch.object(models.ZImage, "unet_config", {"image_model": "lumina2"}),
    ]
    with contextlib.ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch)
        yield


def draw(executor: Any, graph: dict[str, Any], base: Path) -> np.ndarray:
    is_valid, error, outputs, faults = asyncio.run(
        importlib.import_module("execution").validate_prompt("case", graph, None)
    )
    assert is_valid and not faults, (error, faults)
    executor.execute(graph, "case", {}, outputs)
    assert executor.success, executor.status_messages[-1][1]["exception_message"]
    files = executor.history_result["outputs"][outputs[0]]["images"]
    return np.concatenate([np.asarray(Image.open(base / "output" / file["filename"])) for file in files])


def shapes_of_classes() -> dict[str, Any]:
    """For each class of graph_cases.py: the inputs with their types, and the types of the outputs."""
    used = {node["class_type"] for cases in CASES.values() for node in graph_of(*cases.values()).values()}
    shapes = {}
    for name in sorted(used | {"SaveImage", "PreviewImage"}):
        known = importlib.import_module("nodes").NODE_CLASS_MAPPINGS[name]
        groups = known.INPUT_TYPES()
        inputs = [item for group in ("required", "optional") for item in groups.get(group, {}).items()]
        shapes[name] = [
            [f"{key} {spec[0] if isinstance(spec[0], str) else 'COMBO'}" for key, spec in inputs],
            list(known.RETURN_TYPES),
        ]
    return shapes


def main() -> None:
    checkout, *asked = sys.argv[1:]
    with tempfile.TemporaryDirectory() as name:
        base = Path(name)
        start_comfyui(checkout, base)
        execution = importlib.import_module("execution")
        EXPECTED.mkdir(exist_ok=True)
        lines = [f"{json.dumps(name)}: {json.dumps(shape)}" for name, shape in shapes_of_classes().items()]
        (EXPECTED / "classes.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
        for kit, cases in CASES.items():
            chosen = [case for case in cases if not asked or kit in asked or f"{kit}/{case}" in asked]
            if not chosen:
                continue
            write_kit(base, kit)
            (EXPECTED / kit).mkdir(exist_ok=True)
            executor = execution.PromptExecutor(
                mock.MagicMock(client_id=None), execution.CacheType.CLASSIC, {"ram": 0, "ram_inactive": 0}
            )
            with sizes_of(kit):
                for case in chosen:
                    pixels = draw(executor, graph_of(saved(cases[case])), base)
                    Image.fromarray(pixels).save(EXPECTED / kit / f"{case}.png", optimize=True)
                    print(f"{kit}/{case}: {pixels.shape}, deviation {pixels.std():.0f}", flush=True)
            del executor
            for path in list((base / "models").rglob("*.safetensors")):
                path.unlink()


if __name__ == "__main__":
    main()
