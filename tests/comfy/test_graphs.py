"""Graphs draw what ComfyUI 0.30.0 drew of them."""

import json
from pathlib import Path

import family_models
import numpy as np
import pictures
import pytest
from containers import write_gguf
from graph_cases import CASES, FLUX1, SCENE, TINY, Parts, denoiser, empty, file, n, saved, scaled
from graph_models import KITS, write_kit, write_tensors
from graph_session import Session

EXPECTED = Path(__file__).parent / "expected"
LEAST_DECIBELS = 50
LATER_INPUTS = {"ModelSamplingAuraFlow": ["sampling COMBO"]}  # than those of 0.30.0


@pytest.mark.parametrize("kit", CASES)
def test_pictures_are_those_of_comfyui(bin_dir, tmp_path, device, kit, record_property):
    worst = {}
    with Session(bin_dir, write_kit(tmp_path, kit), device=device) as opened:
        for name, images in CASES[kit].items():
            drawn = [pictures.read(path) for path in opened.paths(opened.run(saved(images)))]
            expected = np.split(pictures.read(EXPECTED / kit / f"{name}.png"), len(drawn))
            worst[name] = min(map(pictures.psnr, drawn, expected))
    record_property("decibels", worst)
    assert {name: decibels for name, decibels in worst.items() if decibels < LEAST_DECIBELS} == {}


def test_classes_have_the_inputs_and_outputs_of_comfyui(session):
    """A saved workflow holds its values by position, so the order matters too."""
    known = session.ask(None).object_info
    for name, (inputs, outputs) in json.loads((EXPECTED / "classes.json").read_text()).items():
        own = [
            item for group in ("required", "optional") for item in known[name]["input"].get(group, {}).items()
        ]
        typed = [f"{key} {spec[0] if isinstance(spec[0], str) else 'COMBO'}" for key, spec in own]
        assert typed == inputs + LATER_INPUTS.get(name, []), name
        assert known[name]["output"] == outputs, name


def test_gguf_loaders_read_the_same_weights(bin_dir, tmp_path):
    write_kit(tmp_path, "flux1")
    stored = KITS["flux1"].files["diffusion_models/flux1-kontext"]()
    (tmp_path / "models/unet").mkdir()
    write_gguf(tmp_path / "models/unet/flux.gguf", stored)
    clip = n.DualCLIPLoaderGGUF(clip_name1=file("clip_l"), clip_name2=file("t5"), type="flux")
    packed = Parts(n.UnetLoaderGGUF(unet_name="flux.gguf"), clip, FLUX1.vae, cfg=1)
    with Session(bin_dir, tmp_path) as opened:
        pictures.assert_close(
            *(opened.draw(parts.draw(latent_image=TINY)) for parts in (packed, FLUX1)), "f32"
        )


LATE = Parts(
    denoiser("dit"),
    n.CLIPLoader(clip_name=file("encoder"), type="qwen_image"),
    n.VAELoader(vae_name=file("vae")),
)
REFERENCE = scaled(SCENE, 64, 32, "nearest-exact")
EDITS = {
    "qwen-image-2.1": n.TextEncodeQwenImage21(
        clip=LATE.clip,
        prompt="a fox",
        negative_prompt="dark",
        vae=LATE.vae,
        resolution=0,
        images__image_1=REFERENCE,
    ),
    "flux3": n.ReferenceMultiLatent(
        positive=LATE.text("a fox"),
        negative=LATE.text("dark"),
        vae=LATE.vae,
        resolution="keep resolution",
        images__image0=REFERENCE,
    ),
}


@pytest.mark.parametrize("family", EDITS)
def test_families_that_comfyui_lacks_draw_as_sd_cli(run, bin_dir, tmp_path, family):
    flags = [*pictures.EXACT_JOB, "-p", "a fox", "-n", "dark", "-W", 64, "-H", 32, "--cfg-scale", 2, "-s", 5]
    flags += ["--rng", "cpu", "--sampling-method", "euler", "--sigmas", "1,0.6,0"]
    for part, kind in {"dit": "diffusion_models", "encoder": "text_encoders", "vae": "vae"}.items():
        write_tensors(tmp_path / "models" / kind / file(part), family_models.stored(family, part))
        flags += [family_models.FLAGS[part], tmp_path / "models" / kind / file(part)]
    edit = EDITS[family]
    with Session(bin_dir, write_kit(tmp_path, "pictures")) as opened:
        (reference,) = opened.paths(opened.run(saved(REFERENCE)))
        for positive, negative, latent, more in (
            (LATE.text("a fox"), LATE.text("dark"), empty(64, 32), []),
            (edit, edit[1], edit[2], ["-r", reference]),
        ):
            guider = n.CFGGuider(model=LATE.model, positive=positive, negative=negative, cfg=2)
            drawn = opened.draw(
                LATE.decode(LATE.sample_custom(n.ManualSigmas(sigmas="1 0.6 0"), latent, guider))
            )
            run("sd-cli", *flags, *more, cwd=tmp_path)
            assert pictures.psnr(drawn, pictures.read(tmp_path / "picture.png")) >= LEAST_DECIBELS


def test_boxes_become_a_table_in_the_prompt(session):
    boxes = [
        {"x": 512, "y": 288, "width": 224, "height": 224, "metadata": {"type": "obj", "desc": "earring"}},
        {"x": 2000, "y": 376, "width": -1320, "height": -500, "metadata": {"type": "text", "text": "Café"}},
    ]
    table = (
        '[{"id": "obj_1", "bbox": [383, 376, 681, 541], "desc": "earring"}, '
        '{"id": "obj_2", "bbox": [0, 500, 500, 1000], "desc": "\\"Café\\""}]'
    )
    for drawn, expected in (([], "<obj_1> \n"), (boxes, f"<obj_1> {table}")):
        canvas = n.CreateBoundingBoxes(width=1360, height=752, editor_state={"__value__": drawn})
        answer = session.run(n.PreviewAny(source=n.Flux3LayoutPrompt(prompt="<obj_1> \n", element=canvas[2])))
        assert answer.told("executed")[0][1] == {"text": [expected]}
    assert "only its elements" in session.ask(saved(canvas)).error
