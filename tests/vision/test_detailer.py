"""The detailer is Ultralytics' boxes, each inpainted as `--only-masked` does. tests/edit checks that."""

import json
import subprocess
from pathlib import Path

import gesso
import numpy as np
import pictures
import pytest
from containers import write_safetensors
from control_models import lora, write_model
from PIL import Image
from vision_cases import INPUT_SIZE, box_mask, expected_boxes

GROWN = (1, 2)  # by OpenCV's dilation with a kernel of 4
SIDE, SEED = 32, 7
FINDS = f"input_size={INPUT_SIZE},max_detections=2"
DRAWN = ("-W", 48, "-H", 32)
SMALL = ("--ad-size", 16, "--extra-ad-args", "input_size=64,confidence=0,max_detections=2,mask_blur=1")


@pytest.fixture
def draw(run, sd1, tmp_path):
    """The pixels of a job that allocates nothing while it runs; or with status=1, its message."""

    def draw_picture(*flags, to="out.png", program=("gesso", "run"), model=sd1, warning=None, **options):
        (tmp_path / to).unlink(missing_ok=True)
        usual = ("-p", "a face", "-s", SEED, "--steps", 2, "--cfg-scale", 1, "--backend", "cpu", "-t", 1)
        outputs = ("--precision", "f32", "-o", to, "--report", "report.json")
        done = run(*program, *model, *usual, *outputs, *flags, cwd=tmp_path, **options)
        if done.returncode:
            return done.stderr
        said = done.stdout + done.stderr
        assert warning in said if warning else "warning" not in said.lower()
        assert json.loads((tmp_path / "report.json").read_text())["allocations_while_sampling"] == 0
        return pictures.read(tmp_path / to)

    return draw_picture


@pytest.fixture
def detail(draw, files):
    def detail_photo(*flags, args="", **options):
        only = ("-i", files / "photo.png", "--ad-only", "--ad-model", files / "boxes.pt", "--ad-size", SIDE)
        return draw(*only, "--extra-ad-args", f"{FINDS},{args}", *flags, **options)

    return detail_photo


@pytest.fixture
def inpaint(draw, files, tmp_path):
    """inpaint({index of a box: flags}, *flags for all) repaints those boxes of the photograph in turn."""

    def inpaint_boxes(regions, *flags, **options):
        picture = pictures.read(files / "photo.png")
        for index, own in regions.items():
            Image.fromarray(picture).save(tmp_path / "before.png")
            Image.fromarray(box_mask(expected_boxes()[index], GROWN)).save(tmp_path / "mask.png")
            masking = ("-i", "before.png", "--mask", "mask.png", "--only-masked", "--mask-blur", 4)
            sampling = ("-W", SIDE, "-H", SIDE, "--strength", 0.4, "-s", SEED + index)
            picture = draw(*masking, *sampling, *flags, *own, **options)
        return picture

    return inpaint_boxes


def test_each_box_is_inpainted_and_no_other_pixel_changes(detail, inpaint, files, device):
    photo, detailed = pictures.read(files / "photo.png"), detail("--backend", device)
    assert np.array_equal(detailed, inpaint({0: (), 1: ()}, "--backend", device))
    changed = (detailed != photo).any(axis=2)
    boxes = expected_boxes()[:2]
    assert not changed[
        np.max([box_mask(box, (13, 14)) for box in boxes], axis=0) == 0
    ].any()  # the blur's reach
    assert all(changed[box_mask(box) > 0].mean() > 0.9 for box in boxes)


def test_on_lavapipe(detail, lavapipe, tmp_path):
    if not lavapipe:
        pytest.skip("this needs `make lavapipe`")
    environment = lavapipe | {"XDG_CACHE_HOME": str(tmp_path)}
    assert pictures.psnr(detail("--backend", "vulkan0", env=environment), detail()) > 60


def test_prompts_and_settings(detail, inpaint):
    args = "max_detections=3,steps=3,cfg_scale=2,sample_method=heun,scheduler=karras,denoising_strength=0.6"
    args += ",inpaint_padding=9,inpaint_width=70,inpaint_height=16"
    prompts = ("--ad-prompt", "[PROMPT], smiling [SEP] [SKIP] [SEP]", "--ad-negative-prompt", "blurry")
    same = (
        "--steps",
        3,
        "--cfg-scale",
        2,
        "--sampling-method",
        "heun",
        "--scheduler",
        "karras",
        "-n",
        "blurry",
    )
    same += ("--strength", 0.6, "--mask-padding", 9, "-W", 72, "-H", 16)
    assert np.array_equal(detail(*prompts, args=args), inpaint({0: ("-p", "a face, smiling"), 2: ()}, *same))


def test_its_prompt_may_have_a_lora(detail, inpaint, tmp_path):
    write_safetensors(tmp_path / "eyes.safetensors", lora("sd1"))
    detailed = detail("--ad-prompt", "eyes<lora:eyes:0.8>[SEP]a nose")
    assert np.array_equal(detailed, inpaint({0: ("-p", "eyes<lora:eyes:0.8>"), 1: ("-p", "a nose")}))


def test_an_image_prompt_acts_in_it(detail, inpaint, files):
    flags = ("--ip-adapter", files / "sd1-ip.safetensors", "--clip-vision", files / "clip.safetensors")
    flags += ("--ip-adapter-image", files / "photo.png")
    assert np.array_equal(detail(*flags), inpaint({0: (), 1: ()}, *flags))


def test_an_inpainting_model_and_a_flow_model(detail, inpaint, model_flags, tmp_path):
    for model in (write_model(tmp_path, "sd1-inpaint"), model_flags("klein")):
        assert np.array_equal(detail(model=model), inpaint({0: (), 1: ()}, model=model))


def test_regions_that_are_not_found_cost_no_steps(detail, files, tmp_path):
    def steps():
        return len(json.loads((tmp_path / "report.json").read_text())["step_seconds"])

    one, steps_of_one = detail(args="max_detections=1"), steps()
    assert np.array_equal(detail(args="max_detections=9,confidence=0.8"), one)
    assert steps() == steps_of_one > 0
    assert np.array_equal(detail(args="confidence=0.99"), pictures.read(files / "photo.png"))
    assert steps() == 0


def test_it_warns_of_regions_that_it_has_no_room_for(detail):
    limited = detail(args="max_detections=5,max_regions=1", warning="found 5 regions")
    assert np.array_equal(limited, detail(args="max_detections=5,mask_k_largest=1"))


def test_alpha_stays(detail, files, tmp_path):
    photo = Image.open(files / "photo.png").convert("RGBA")
    photo.putpixel((159, 0), (1, 2, 3, 4))
    photo.save(tmp_path / "clear.png")
    detail("-i", "clear.png")
    assert Image.open(tmp_path / "out.png").getpixel((159, 0)) == (1, 2, 3, 4)


def test_sd_clis_mode(draw, detail, files):
    job = ("-i", files / "photo.png", "--ad-model", files / "converted.safetensors", "--extra-ad-args", FINDS)
    sampling = ("--sampling-method", "euler", "--scheduler", "karras", "--strength", 0.5)
    actual = draw(
        "-M", "adetailer", *job, "--extra-ad-args", "max_detections=1", *sampling, program=("sd-cli",)
    )
    same = ("--ad-size", 0, "--strength-rule", "steps")
    assert np.array_equal(actual, detail(*sampling, *same, args="max_detections=1"))


@pytest.mark.parametrize("hires", [(), ("--hires", "--tile", 48)], ids=["plain", "tiled"])
def test_it_follows_the_picture_and_its_hires_fix(draw, files, tmp_path, hires):
    control = ("--control-net", files / "sd1-net.safetensors", "--control-image", files / "photo.png")
    detailer = ("--ad-model", files / "boxes.pt", *SMALL)
    plain = draw(*DRAWN, *control, *hires, to="plain.png")
    detailed = draw(*DRAWN, *control, *hires, *detailer)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["hires"] or {}).get("width") == (96 if hires else None)
    assert not np.array_equal(detailed, plain)
    assert np.array_equal(detailed, draw("-i", "plain.png", "--ad-only", *detailer))


@pytest.mark.parametrize("upscaler", ["Lanczos", "Latent"])
def test_it_may_go_before_the_hires_fix(draw, files, tmp_path, upscaler):
    """At strength 0 a pass only goes through the VAE, and rounds a little."""
    detailer = ("--ad-model", files / "boxes.pt", *SMALL)
    enlarging = ("--hires", "--hires-upscaler", upscaler, "--hires-denoising-strength", 0)
    draw(*DRAWN, *detailer, to="draft.png")
    if upscaler == "Latent":
        wanted = draw("-i", "draft.png", "--strength", 0, *enlarging)
    else:
        Image.open(tmp_path / "draft.png").resize((96, 64), Image.LANCZOS).save(tmp_path / "large.png")
        wanted = draw("-i", "large.png", "--strength", 0)
    actual = draw(*DRAWN, *detailer, "--extra-ad-args", "before_hires=1", *enlarging)
    assert pictures.psnr(actual, wanted) > 60 > pictures.psnr(draw(*DRAWN, *enlarging), wanted)


def test_two_detectors_act_in_turn(draw, files):
    boxes, outlines = (("--ad-model", files / name, *SMALL) for name in ("boxes.pt", "outlines.pt"))
    draw(*DRAWN, *boxes, to="first.png")
    assert np.array_equal(draw(*DRAWN, *boxes, *outlines), draw("-i", "first.png", "--ad-only", *outlines))


def test_metadata_repeats_the_picture(run, draw, files, sd1, tmp_path):
    model = ("--ad-model", files / "boxes.pt")
    made = draw(
        *DRAWN, *model, *SMALL, "--ad-prompt", "[PROMPT], old", "--ad-strength", 0.6, program=("sd-cli",)
    )
    again = ("gesso", "run", *sd1, "--from", "out.png", "--backend", "cpu", "-t", 1)
    run(*again, *model, "-o", "again.png", cwd=tmp_path)
    assert np.array_equal(pictures.read(tmp_path / "again.png"), made)
    said = run(*again, "-o", "other.png", cwd=tmp_path)
    assert "'boxes.pt'" in said.stdout + said.stderr


@pytest.mark.usefixtures("built")
def test_python_a_batch_and_the_cache(draw, files, sd1):
    """Progress reaches its total, though regions are missing."""
    args = "input_size=64,confidence=0.4,max_regions=16,max_detections=16"
    flags = (*DRAWN, "--ad-model", files / "boxes.pt", "--ad-size", 16, "--extra-ad-args", args)
    settings = {"width": 48, "height": 32, "steps": 2, "cfg_scale": 1, "ad_model": files / "boxes.pt"}
    settings |= {"ad_size": 16, "extra_ad_args": args}
    progress = []
    with gesso.Engine(sd1[1], device="cpu", threads=1, precision="f32") as engine:
        batch = engine.generate_batch("a face", seed=SEED, batch_count=2, **settings)
        with engine.job("a face", seed=SEED + 1, on_progress=progress.append, **settings) as job:
            first = job.run()
            steps = len(job.report()["step_seconds"])
            last = [p for p in progress if p.stage == "sample"][-1]
            second = job.run()
    assert 2 < steps < last.done == last.total
    assert np.array_equal(batch[0], draw(*flags))
    assert batch[1].tobytes() == first.tobytes() == second.tobytes()


@pytest.mark.usefixtures("built")
def test_python_details_a_picture_at_its_own_size(detail, files, sd1, tmp_path):
    inputs = {"init_image": Image.open(files / "photo.png"), "ad_model": files / "boxes.pt"}
    settings = {
        "steps": 2,
        "cfg_scale": 1,
        "seed": SEED,
        "ad_only": True,
        "ad_size": SIDE,
        "extra_ad_args": FINDS,
    }
    with gesso.Engine(sd1[1], device="cpu", threads=1, precision="f32") as engine:
        picture = engine.generate("a face", **inputs, **settings)
    gesso.save(picture, tmp_path / "saved.png")
    assert np.array_equal(picture, detail())
    assert "Size: 160x104" in Image.open(tmp_path / "saved.png").info["parameters"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--extra-ad-args", "confidence=2"), "confidence is '2'"),
        (("--extra-ad-args", "colour=red"), "colour"),
        (("--extra-ad-args", "sort_by=age"), "sort_by"),
        (("--extra-ad-args", "sample_method=guess"), "guess"),
        (("--ad-prompt", "a", "--ad-prompt", "b"), "at most once for each --ad-model"),
        (("--ad-model", "absent.pt"), "absent.pt"),
        (("--ad-prompt", "<lora:absent:1>"), "absent"),
        (("--hires",), "--ad-only paints no whole picture"),
        (("--max-ram", 0.001), "MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(detail, flags, words):
    assert words in detail(*flags, status=1)


def test_what_would_be_dropped_is_refused(detail, draw, files):
    control = ("--control-net", files / "sd1-net.safetensors", "--control-image", files / "photo.png")
    assert "only controls that act" in detail(*control, status=1)
    assert "and not a detector" in draw(*DRAWN, "--ad-model", files / "depth.pth", status=1)
    assert "--ad-only needs" in draw("--ad-only", status=1)


def test_any_allocation_or_call_may_fail(bin_dir, files, sd1):
    names = ("sd1-net.safetensors", "sd1-ip.safetensors", "clip.safetensors", "depth.pth", "outlines.pt")
    command = [bin_dir.parent / "tests" / "bin" / "control_faults", sd1[1], *(files / name for name in names)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0, done.stderr
