"""ComfyUI's official templates, unchanged, on tiny files of the names that they ask for. They are planned at
their own sizes. With GESSO_RUN_TEMPLATES=1 they are run too, which takes a CPU many minutes."""

import functools
import json
import os
from importlib import resources
from pathlib import Path

import control_models
import family_models as fm
import pytest
import tiny_models as tm
from edits import scene
from graph_models import built, esrgan, lora, write_tensors
from spellings import prefixed

TEMPLATES = resources.files("comfyui_workflow_templates_json") / "templates"
NAMES = (Path(__file__).parent / "templates/names.txt").read_text().split()
ACTION = "run" if os.environ.get("GESSO_RUN_TEMPLATES") else "plan"

# The class that each lacks, and a change that avoids it. docs/comfyui-nodes.md has the same list.
REFUSED = {
    "image_anima_lllite_depth_control_to_image": ("DA3Inference", None),
    "image_flux2_klein_9b_kv_image_edit": ("FluxKVCache", None),
    "image_flux3_klein_distilled_image_edit": ("TextGenerate", "51.switch=true"),
    "image_flux3_klein_distilled_t2i": ("TextGenerate", "18:16.switch=false"),
    "image_flux3_klein_image_edit": ("TextGenerate", "51.switch=true"),
    "image_flux3_klein_t2i": ("TextGenerate", "18:16.switch=false"),
    "image_krea2_turbo_t2i": ("TextGenerate", "30:24.value=false"),
    "image_krea2_turbo_t2i_int8": ("TextGenerate", "30:24.value=false"),
}

# By the first of these words that a template's name has; otherwise Z-Image.
FAMILIES = {"flux3": "flux3", "flux2": "klein", "flux": "flux1", "qwen": "qwen-image-2.1"}
FAMILIES |= {name: name for name in ("anima", "krea2", "sdxl")}

# Each loader's folder, and the part that it loads.
LOADERS = {
    "CheckpointLoaderSimple": ("checkpoints", "whole"),
    "UNETLoader": ("diffusion_models", "dit"),
    "CLIPLoader": ("text_encoders", "encoder"),
    "DualCLIPLoader": ("text_encoders", "encoder"),
    "VAELoader": ("vae", "vae"),
    "LoraLoaderModelOnly": ("loras", "lora"),
    "CLIPVisionLoader": ("clip_vision", "eye"),
    "StyleModelLoader": ("style_models", "redux"),
    "ModelPatchLoader": ("model_patches", "control"),
    "UpscaleModelLoader": ("upscale_models", "upscaler"),
}
FLUX1_PREFIXES = {
    "dit": "model.diffusion_model.",
    "encoder": "text_encoders.t5xxl.transformer.",
    "clip_l": "text_encoders.clip_l.transformer.",
    "vae": "vae.",
}


def network(family, part):
    if (family, part) == ("krea2", "encoder"):  # with a vision tower
        return built(fm.qwen_image.encoder, 36, 32, 2, 1, 16, 64, 128, 80, 24)
    return tm.weights(family, part) if family in tm.BUILDERS else fm.stored(family, part)


def whole(family):
    if family != "flux1":
        return fm.single_file(family)
    parts = [prefixed(prefix, network(family, part)) for part, prefix in FLUX1_PREFIXES.items()]
    return functools.reduce(dict.__or__, parts)


def lora_of_one_layer(family):
    name, values = next(
        (name, values)
        for name, values in network(family, "dit").items()
        if len(values.shape) == 2
        and ("blocks.0." in name or "layers.0." in name)
        and name.endswith(".weight")
    )
    return built(lora, {"diffusion_model." + name.removesuffix(".weight"): tuple(values.shape)})


def tensors_of(family, part):
    others = {
        "whole": lambda: whole(family),
        "lora": lambda: lora_of_one_layer(family),
        "upscaler": lambda: built(esrgan, 8, 8),
        "redux": lambda: control_models.weights("redux"),
        "eye": lambda: (
            built(control_models.clip_vision, 128, 14, 1, 128)
            if family == "sdxl"
            else control_models.weights("siglip")
        ),
        "control": lambda: control_models.weights("anima-lllite" if family == "anima" else "fun-1"),
        "inpainting": lambda: control_models.weights("anima-lllite-inpaint"),
    }
    return dict(others[part]() if part in others else network(family, part))


@pytest.fixture(scope="session")
def file_of(tmp_path_factory):
    @functools.cache
    def written(family, part):
        path = tmp_path_factory.mktemp("part") / "part.safetensors"
        write_tensors(path, tensors_of(family, part))
        return path

    return written


def furnish(folder, graph, family, file_of):
    for node in graph.values():
        kind, part = LOADERS.get(node["class_type"], (None, None))
        for name in (value for value in node["inputs"].values() if isinstance(value, str)):
            if kind and name.endswith(".safetensors"):
                path = folder / "models" / kind / name
                own = "clip_l" if "clip_l" in name else "inpainting" if "inpainting" in name else part
                path.parent.mkdir(parents=True, exist_ok=True)
                path.unlink(missing_ok=True)
                path.hardlink_to(file_of(family, own))
            elif name.removesuffix(" [temp]").endswith((".png", ".jpg", ".jpeg")):
                path = folder / ("" if name.endswith("]") else "input") / name.removesuffix(" [temp]")
                path.parent.mkdir(parents=True, exist_ok=True)
                scene(256, 192).save(path)


@pytest.mark.parametrize("name", NAMES)
def test_template(run, tmp_path, file_of, name):
    workflow = ["--workflow", TEMPLATES / f"{name}.json"]
    graph = json.loads(run("gesso", "run", *workflow, "--print-workflow").stdout)
    furnish(tmp_path, graph, next((FAMILIES[word] for word in FAMILIES if word in name), "z-image"), file_of)
    flags = [*workflow, "--models-dir", tmp_path, "--backend", "cpu", "--json"]
    if name in REFUSED:
        lacking, change = REFUSED[name]
        assert lacking in run("gesso", "plan", *flags, cwd=tmp_path, status=1).stdout
        if change:
            run("gesso", "plan", *flags, "--set", change, cwd=tmp_path)
    else:
        result = json.loads(run("gesso", ACTION, *flags, cwd=tmp_path, timeout=1800).stdout)
        assert ACTION == "plan" or result["files"]
