"""Sampling arguments, image guidance, seamless pictures, reuse of steps and rules for input pictures."""

import json

import numpy as np
import pictures
import pytest
from edits import EXPECTED, box_mask, scene
from extras import EXTRAS
from PIL import Image

FACTS = json.loads((EXPECTED / "extras.json").read_text())
SMALL = ("krea2", "-W", 16, "-H", 16)


@pytest.mark.parametrize("name", EXTRAS)
def test_picture_agrees_with_the_reference(draw, report, tmp_path, device, name):
    edit, flags = EXTRAS[name]
    actual = draw(edit.base, *edit.flags(tmp_path), *flags.split(), "--backend", device, "--precision", "f32")
    pictures.assert_close(actual, pictures.read(EXPECTED / f"{name}.png"), "f32")
    assert report()["passes_reused"] == FACTS["passes_reused"][name]
    assert (report()["passes_reused"] > 0) == ("--cache-mode" in flags)
    assert report()["allocations_while_sampling"] == 0


@pytest.mark.parametrize("setting", FACTS["sigmas"])
def test_tuned_schedules(draw, report, setting):
    scheduler, arguments = setting.split()
    draw(*SMALL, "--steps", 5, "--flow-shift", 0, "--scheduler", scheduler, "--extra-sample-args", arguments)
    assert report()["sigmas"] == pytest.approx([*FACTS["sigmas"][setting], 0], abs=1e-6)


@pytest.mark.parametrize(("sampler", "arguments"), [("euler_ge", "gamma=1"), ("lms", "lms_max_order=1")])
def test_samplers_of_the_first_order_are_eulers(draw, sampler, arguments):
    job = [*SMALL, "--steps", 4, "--precision", "f32", "--sampling-method"]
    pictures.assert_close(draw(*job, sampler, "--extra-sample-args", arguments), draw(*job, "euler"), "f32")


def test_lcm_without_noise_forgets_the_samplers_generator(draw):
    job = [*SMALL, "--steps", 2, "--sampling-method", "lcm"]
    quiet = [*job, "--extra-sample-args", "noise_scale_start=0"]
    assert np.array_equal(draw(*quiet), draw(*quiet, "--sampler-rng", "cuda"))
    assert not np.array_equal(draw(*quiet), draw(*job))


def padded(picture, size, corner, colour):
    result = Image.new(picture.mode, size, colour)
    result.paste(picture, corner)
    return result


@pytest.mark.parametrize(
    ("rule", "by_pillow"),
    [
        ("mode=stretch,filter=bicubic", lambda p: p.resize((16, 16), Image.BICUBIC)),
        ("mode=crop,anchor=right", lambda p: p.crop((48, 8, 64, 24))),
        (
            "anchor=left,filter=nearest-exact",
            lambda p: p.crop((0, 0, 32, 32)).resize((16, 16), Image.NEAREST),
        ),
        (
            "mode=fit-pad,anchor=bottom,pad_color=#20c0FFff",
            lambda p: padded(p.resize((16, 8), Image.LANCZOS), (16, 16), (0, 8), "#20c0ff"),
        ),
    ],
)
def test_a_rule_does_what_pillow_does(draw, tmp_path, rule, by_pillow):
    scene(64, 32).save(tmp_path / "given.png")
    by_pillow(scene(64, 32)).save(tmp_path / "ready.png")
    job = [*SMALL, "--strength", 0.1, "-i"]
    ruled = draw(*job, tmp_path / "given.png", "--image-preprocess", f"target=init,{rule}")
    assert np.array_equal(ruled, draw(*job, tmp_path / "ready.png"))


def test_the_mask_is_cut_as_the_init_picture_is(draw, tmp_path):
    scene(64, 32).save(tmp_path / "init.png")
    box_mask(64, 32, (56, 0, 64, 32)).save(tmp_path / "mask.png")
    job = [*SMALL, "-i", tmp_path / "init.png", "--mask", tmp_path / "mask.png"]
    result = draw(*job, "--image-preprocess", "target=init,mode=crop,anchor=right")
    changed = (result != np.array(scene(64, 32))[8:24, 48:]).any(axis=(0, 2))
    assert changed.tolist() == [False] * 8 + [True] * 8


def test_a_rule_for_one_reference_wins_field_by_field(draw, report, tmp_path):
    scene(64, 32).save(tmp_path / "a.png")
    rules = ["--image-preprocess", "target=ref,index=1,width=16,height=48"]
    rules += ["--image-preprocess", "target=ref,mode=fit-pad,width=32,height=32"]
    draw("klein", "-W", 16, "-H", 16, "--steps", 1, *["-r", tmp_path / "a.png"] * 2, *rules)
    assert report()["references"] == [{"width": 32, "height": 32}, {"width": 16, "height": 48}]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (
            "--extra-sample-args noise_clip_std=2",
            "does not support 'noise_clip_std'. It has: guidance_schedule, ",
        ),
        ("--extra-sample-args apg_eta", "'apg_eta' is not of the form key=value"),
        ("--extra-sample-args alpha=nan", "alpha is 'nan', but it must be a number from 0.05 to 10"),
        ("--extra-sample-args guidance_schedule=3x0", "such as 1x5+4.5x15"),
        ("--cache-mode tea", "unknown cache mode 'tea'. Use one of: easycache, "),
        ("--cache-mode ucache --cache-option start=0.9,end=0.5", "starts at 0.9 but ends at 0.5"),
        ("--cache-mode dbcache --scm-mask 1,2", "a 1 or a 0 for each step"),
        ("--image-preprocess mode=crop", "each needs a target"),
        ("--image-preprocess target=init,mode=crop,width=99,height=9", "99x9 cannot be cropped from 64x32"),
        ("--image-preprocess target=init,width=9", "width and height go together"),
        ("--image-preprocess target=ref,index=0,mode=none", "no reference with index 0"),
        ("--image-preprocess target=init,mode=fit-pad,pad_color=red", "#RRGGBB"),
        ("--image-preprocess target=init,canny=true", "does not support canny"),
    ],
)
def test_refusals(fail, tmp_path, flags, words):
    scene(64, 32).save(tmp_path / "init.png")
    assert words in fail(*SMALL, "-i", tmp_path / "init.png", *flags.split())
