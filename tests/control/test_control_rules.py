"""What follows from the meaning of a control, whatever its weights."""

import json
import re
from dataclasses import replace

import numpy as np
import pictures
import pytest
from control_cases import (
    BOX,
    CASES,
    EXPECTED,
    FLOW,
    FOOOCUS,
    MASKED,
    QWEN,
    Border,
    Case,
    Control,
    ImagePrompt,
    Region,
    mask_picture,
)
from control_models import QWEN_IMAGE, write_file
from family_models import write_model

RUN = ("gesso", "run")
EVERYWHERE = (0, 0, 1000, 1000)


def changed(case, **values):
    return replace(case, steering=tuple(replace(item, **values) for item in case.steering))


def test_every_control_changes_the_picture(draw):
    """So a program that ignored one would not agree with diffusers."""
    plain = {}
    for name, case in CASES.items():
        key = replace(case.unsteered(), vision="clip")
        plain[key] = plain[key] if key in plain else draw(key)
        assert pictures.psnr(pictures.read(EXPECTED / f"{name}.png"), plain[key]) < 40, name


@pytest.mark.parametrize(
    "name",
    [
        "net-sd1",
        "union",
        "control-lora-sd1",
        "net-flux1",
        "fun-2.1",
        "ip-sd1-plus",
        "redux",
        "lllite-sdxl",
        "lllite-anima",
        "fun-qwen",
        "fooocus",
    ],
)
def test_strength_0_gives_the_plain_picture(draw, device, name):
    case, flags = CASES[name], ("--backend", device)
    assert np.array_equal(draw(changed(case, strength=0), *flags), draw(case.unsteered(), *flags))


@pytest.mark.parametrize("name", ["net-sd1-odd", "ip-sd1-plus", "fun-2.1"])
def test_a_white_mask_is_no_mask(draw, name):
    picture = draw(changed(CASES[name], mask=EVERYWHERE))
    pictures.assert_close(picture, pictures.read(EXPECTED / f"{name}.png"), "f32")


def test_the_default_strength_is_the_peers_in_sd_cli(draw, path_of, tmp_path):
    control, plain = Control("sd1-net"), Case("sd1", cfg_scale=1)
    control.picture(plain.size).save(tmp_path / "hint.png")
    flags = ("--control-net", path_of(control.file), "--control-image", "hint.png")
    for program, strength in ((("sd-cli",), 0.9), (RUN, 1)):
        given = draw(replace(plain, steering=(replace(control, strength=strength),)), program=program)
        assert np.array_equal(draw(plain, *flags, program=program), given)


def test_a_region_of_no_weight_gives_the_plain_picture(draw):
    case = CASES["regions-sd1"]
    pictures.assert_close(draw(changed(case, weight=0)), draw(case.unsteered()), "f32")


def test_outpainting_takes_its_size_and_a_strength_of_1_from_the_picture(
    flags_of_model, path_of, run, tmp_path
):
    case = CASES["outpaint-sd1"]
    flags = case.flags(path_of, tmp_path)
    for flag in ("-W", "-H", "--strength"):
        del flags[flags.index(flag) : flags.index(flag) + 2]
    run(*RUN, *flags_of_model(case.model), *flags, *pictures.EXACT_JOB, cwd=tmp_path)
    picture, (left, top, right, bottom) = pictures.read(tmp_path / "picture.png"), case.mask.inside(case.size)
    pictures.assert_close(picture, pictures.read(EXPECTED / "outpaint-sd1.png"), "f32")
    assert np.array_equal(picture[top:bottom, left:right], case.given_picture())


def test_a_blurred_seam_lies_inside_the_old_picture(draw, tmp_path):
    """It is inpainting of the padded picture, with a mask that is three times the blur wider."""
    case = CASES["outpaint-sd1"]
    case.init_picture().save(tmp_path / "padded.png")
    mask_picture(Border(*(side and side + 6 for side in vars(case.mask).values())), case.size).save(
        tmp_path / "wide.png"
    )
    inpainted = draw(case.unsteered(), "-i", "padded.png", "--mask", "wide.png", "--mask-blur", 2)
    assert np.array_equal(draw(case, "--mask-blur", 2), inpainted)


@pytest.mark.parametrize(
    ("case", "flags", "words"),
    [
        (Case("sd1"), ("--outpaint", "left=8"), "--init-img"),
        (Case("sd1", **MASKED), ("--outpaint", "left=8"), "its own mask"),
        (Case("sd1", strength=1), ("--outpaint", "all=0"), "adds no pixels"),
        (Case("sd1", strength=1), ("--outpaint", "all=8192"), "268 megapixels"),
        (CASES["fun-qwen"], ("-r", "input0.png"), "does not work with references"),
    ],
    ids=["no picture", "a mask", "no pixels", "too large", "references"],
)
def test_flags_that_do_not_go_together_are_refused(refusal, case, flags, words):
    assert words in refusal(case, *flags)


def test_the_fooocus_patch_names_its_missing_head(refusal, tmp_path):
    patch = write_file(tmp_path, "fooocus")
    (tmp_path / "fooocus_inpaint_head.pth").unlink()
    assert "fooocus_inpaint_head.pth" in refusal(Case("sdxl", **MASKED), "--control-net", patch)


@pytest.mark.parametrize("name", ["net-sd1", "fill"])
def test_a_tile_as_large_as_the_picture_changes_nothing(draw, name):
    assert np.array_equal(draw(replace(CASES[name], tile=(64, 16))), draw(CASES[name]))


@pytest.mark.parametrize("model", ["sd1", "z-image"])
def test_in_tiles_no_networks_memory_grows_with_the_picture(launch, model):
    def work_bytes(side, tile):
        control = Control("sd1-net" if model == "sd1" else "fun-2.1")
        case = Case(model, (control,), size=(side, side), strength=0.5, tile=tile)
        stages = json.loads(launch(case, "--json", program=("gesso", "plan")).stdout)["stages"]
        return {stage["name"]: stage["work_bytes"] for stage in stages}

    tiled, whole = work_bytes(256, (64, 16)), work_bytes(256, None)
    assert work_bytes(512, (64, 16)) == tiled
    assert all(tiled[stage] < whole[stage] for stage in ("step", "decode"))


def test_a_picture_that_is_too_large_is_told_of_tiles_that_fit(launch):
    case, plan = Case("sd1", size=(4096, 4096), strength=0.5), {"program": ("gesso", "plan")}
    message = launch(case, "--max-ram", 0.5, status=1, **plan).stderr
    launch(case, "--max-ram", 0.5, "--tile", re.search(r"--tile (\d+)", message)[1], **plan)


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (Case("sd1", (Control("sdxl-net"),)), ("sdxl-net", "Stable Diffusion 1.x")),
        (Case("sdxl", (Control("sd1-net"),)), ("sd1-net", "SDXL")),
        (Case("sdxl", (Control("sd1-control-lora"),)), ("sd1-control-lora", "SDXL")),
        (Case("sd1", (Control("flux1-net"),)), ("flux1-net", "FLUX.1")),
        (Case("flux1", (Control("fun-2.1"),), **FLOW), ("fun-2.1", "Z-Image")),
        (Case("sd1", (ImagePrompt("sdxl-ip"),)), ("sdxl-ip", "Stable Diffusion 1.x")),
        (Case("sdxl", (ImagePrompt("sd1-ip-plus"),)), ("sd1-ip-plus", "SDXL")),
        (Case("z-image", (ImagePrompt("sd1-ip"),), **FLOW), ("sd1-ip", "Z-Image")),
        (Case("sd1", (ImagePrompt("redux"),), vision="siglip"), ("redux", "FLUX.1")),
        (Case("sd1", (Control("sdxl-lllite"),)), ("sdxl-lllite", "LLLite is for SDXL")),
        (Case("sdxl", (Control("anima-lllite"),)), ("anima-lllite", "LLLite is for Anima")),
        (Case("anima", (Control("qwen-fun"),)), ("qwen-fun", "is for Qwen-Image 2.1")),
        (Case(QWEN_IMAGE, (Control("fun-2.1"),), **QWEN), ("fun-2.1", "is for Z-Image")),
        (Case("sd1", (FOOOCUS,), **MASKED), ("fooocus.patch", "is for SDXL")),
        (Case("sdxl-inpaint", (FOOOCUS,), **MASKED), ("fooocus.patch", "inpaint already")),
        (Case("sdxl", (FOOOCUS,)), ("Fooocus patch inpaints", "--mask")),
        (Case("sdxl", (FOOOCUS, FOOOCUS), **MASKED), ("only one Fooocus patch",)),
        (Case("sdxl", (replace(FOOOCUS, mask=BOX),), **MASKED), ("Fooocus patch", "takes no mask")),
        (Case("anima", (Control("anima-lllite", type="repaint"),), **MASKED), ("LLLite", "repaint")),
        (Case("anima", (Control("anima-lllite-inpaint"),)), ("LLLite inpaints", "--mask")),
        (Case("sdxl", (Control("sdxl-lllite"),), tile=(32, 8)), ("--tile", "LLLite")),
        (Case("sd1", (Control("clip"),)), ("clip.safetensors",)),
        (Case("sdxl", (Control("sdxl-union"),)), ("sdxl-union", "--control-type")),
        (Case("flux1", (Control("flux1-union"),), **FLOW), ("flux1-union", "--control-type")),
        (Case("sdxl", (Control("sdxl-union", type="tile"),)), ("sdxl-union", "--control-type", "segments.")),
        (Case("flux1", (Control("flux1-union", type="normal"),), **FLOW), ("flux1-union", "--control-type")),
        (Case("sdxl", (Control("sdxl-promax", type="outline"),)), ("'outline'", "scribble")),
        (Case("sd1", (ImagePrompt("sd1-ip"),), vision="clip-other"), ("sd1-ip", "clip-other")),
        (Case("sd1", (ImagePrompt("sd1-ip-plus"),), vision="clip-other"), ("sd1-ip-plus", "clip-other")),
        (Case("sd1", (ImagePrompt("sd1-ip"),), vision="siglip"), ("IP-Adapter", "siglip.safetensors")),
        (Case("flux1", (ImagePrompt("redux"),), **FLOW), ("Redux", "clip.safetensors")),
        (Case("sd1", (Control("sd1-net", type="repaint"),)), ("repaint", "--mask")),
        (Case("sd1", (Control("sd1-net", start=0.8, end=0.2),)), ("--control-start", "--control-end")),
        (
            Case("sd1", (ImagePrompt("sd1-ip", start=0.8, end=0.2),)),
            ("--ip-adapter-start", "--ip-adapter-end"),
        ),
        (Case("sd1", (Region((70, 0, 80, 8), "a boat"),)), ("region 1", "70,0,10,8")),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, tuple) else value.model,
)
def test_a_control_that_does_not_fit_is_refused_by_name(refusal, case, words):
    message = refusal(case)
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    ("case", "missing"),
    [
        (CASES["net-sd1"], "--control-image"),
        (CASES["net-sd1"], "--control-net"),
        (CASES["canny-flux1"], "--control-image"),
        (CASES["ip-sd1"], "--ip-adapter-image"),
        (CASES["ip-sd1"], "--ip-adapter"),
        (CASES["ip-sd1"], "--clip-vision"),
        (Case("sd1", (Region(BOX, "a boat"),)), "--region-prompt"),
    ],
    ids=lambda value: getattr(value, "model", value),
)
def test_a_missing_flag_is_named(run, flags_of_model, path_of, tmp_path, case, missing):
    flags = case.flags(path_of, tmp_path)
    del flags[flags.index(missing) : flags.index(missing) + 2]
    done = run("sd-cli", *flags_of_model(case.model), *flags, "--backend", "cpu", cwd=tmp_path, status=1)
    assert "generating image" not in done.stdout
    assert missing in done.stderr.replace("clip_vision", "clip-vision"), done.stderr


@pytest.mark.parametrize(
    "case",
    [
        CASES["net-sd1-two"],
        Case("sdxl", (Control("sdxl-union", 0.8, type="depth"), ImagePrompt("sdxl-ip", 0.6, end=0.5)), 1),
        Case("sd1", (Region(BOX, "a boat, in ink", 2),), 1, tile=(32, 16)),
        Case("sd1", cfg_scale=1, steps=4, differential=True, **MASKED | {"mask": "bands"}),
        CASES["outpaint-sd1"],
    ],
    ids=["two-nets", "union-and-image-prompt", "region-in-tiles", "differential", "outpaint"],
)
def test_a_saved_picture_repeats_given_the_same_files(draw, run, flags_of_model, path_of, tmp_path, case):
    first, flags = draw(case, program=RUN), case.flags(path_of, tmp_path)
    files = [word for i, path in enumerate(flags) if hasattr(path, "exists") for word in flags[i - 1 : i + 1]]
    again = ("--from", "picture.png", "--backend", "cpu", "-t", 1, "--precision", "f32", "-o", "again.png")
    run(*RUN, *flags_of_model(case.model), *files, *again, cwd=tmp_path)
    assert np.array_equal(pictures.read(tmp_path / "again.png"), first)


def test_each_picture_of_a_batch_is_steered(launch, draw, tmp_path):
    case = replace(
        CASES["ip-and-net-long"], steering=(*CASES["ip-and-net-long"].steering, Region(BOX, "ink"))
    )
    launch(case, "-b", 2, "-s", 6, "-o", "batch%d.png")
    second = sorted(tmp_path.glob("batch*.png"))[1]
    assert np.array_equal(pictures.read(second), draw(case))


def test_a_model_as_its_own_refiner_is_steered_in_the_same_steps(draw, flags_of_model):
    case, sampler = CASES["net-sd1-window"], ("--sampling-method", "heun")
    refiner = ("--refiner", flags_of_model("sd1")[1], "--refiner-switch", 0.5)
    assert np.array_equal(draw(case, *sampler, *refiner), draw(case, *sampler))


def test_the_refiner_of_sdxl_takes_over_without_the_controls(draw, tmp_path):
    """They were made for the base model's widths."""
    refiner = ("--refiner", write_model(tmp_path, "sdxl-refiner")[1], "--refiner-switch", 0.5)
    case = CASES["ip-and-net-sdxl"]
    assert np.array_equal(draw(case, *refiner), draw(changed(case, end=0.5), *refiner))
    assert pictures.psnr(draw(case, *refiner), draw(case.unsteered(), *refiner)) < 40
