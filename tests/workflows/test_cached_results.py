"""Whatever an engine has made before, its next picture is the one that a new engine makes."""

import gesso
import numpy as np
import pytest
import tiny_models
from containers import write_safetensors
from edit.edits import scene
from family_cases import lora

pytestmark = pytest.mark.usefixtures("built")

CPU = {"device": "cpu", "threads": 1}

# With a hires fix, the first sampler's result is cached too.
USUAL = {"prompt": "a (red:1.3) fox", "width": 32, "height": 32, "steps": 3, "cfg_scale": 2}
USUAL |= {"hires_scale": 1, "hires_steps": 1, "hires_strength": 0.3, "hires_upscaler": "Latent"}


def test_each_change_reaches_the_picture(path_of, tmp_path):
    file = tmp_path / "style.safetensors"
    photo = scene(32, 32)
    marked = np.arange(32 * 32).reshape(32, 32) < 500
    changes = [
        {},
        {"seed": 1},
        {"prompt": "a (red:1.1) fox"},
        {"prompt": "a [red:blue:1] fox"},
        {"prompt": "a [red:blue:2] fox"},
        {"prompt": "a fox AND snow:0.5"},
        {"prompt": "a fox AND snow:0.7"},
        {"prompt_weights": False},
        {"negative_prompt": "dark"},
        {"clip_skip": 3},
        {"rng": "cpu"},
        {"sampler": "euler_a", "eta": 0.3},
        {"sampler": "euler_a", "eta": 0.6},
        {"scheduler": "exponential"},
        {"seamless_x": True},
        {"seamless_y": True},
        {"loras": {file: 1}},
        {"loras": {file: 0.5}},
        {"loras": {file: 1}, "lora_encoder_strengths": [0.2]},
        {"init_image": photo},
        {"init_image": photo.rotate(90)},
        {"init_image": photo, "strength": 0.4},
        {"init_image": photo, "mask": marked},
        {"init_image": photo, "mask": ~marked},
    ]
    write_safetensors(file, lora("sdxl"))
    engine, seen = gesso.Engine(path_of("sdxl"), **CPU), set()

    def check(change):
        with gesso.Engine(path_of("sdxl"), **CPU) as new:
            expected = new.generate(**USUAL | change).tobytes()
        assert expected not in seen, f"{change} changes nothing"
        seen.add(expected)
        for _ in range(2):
            with engine.job(**USUAL | change) as job:
                assert job.run().tobytes() == expected, change
                report = job.report()
        assert len(report["step_seconds"]) == report["hires"]["steps_run"], "the first pass ran again"

    for change in changes:
        check(change)
    write_safetensors(file, {name: values for name, values in lora("sdxl").items() if "middle" not in name})
    check({"loras": {file: 1}})


def test_planned_jobs_outlast_other_models_and_their_own(path_of, tmp_path):
    file = write_safetensors(tmp_path / "style.safetensors", lora("sd1"))

    def plan(runtime, name, strength):
        with gesso.Model(runtime, path_of(name)) as opened, gesso.Workflow(runtime) as w:
            model = w.add("lora", model=opened, path=file, strength=strength) if strength else opened
            text = w.add("text", model=model, text="a fox")
            empty = w.add("empty", model=model, width=32, height=32)
            latent = w.add("sample", model=model, positive=text, latent=empty, steps=2, cfg_scale=1)
            return w.job(w.add("decode", latent=latent))

    cases = [("sdxl", 0), ("sd1", 1), ("klein", 0), ("sd1", 0.5), ("sd1", 0)]
    expected = [plan(gesso.Runtime(**CPU), *case).run()[0].tobytes() for case in cases]
    runtime = gesso.Runtime(**CPU)
    jobs = [plan(runtime, *case) for case in cases]
    for first in range(len(jobs)):
        for job, picture in zip(jobs[first:], expected[first:], strict=True):
            assert job.run()[0].tobytes() == picture
        jobs[first].close()


def test_a_samplers_lora_reaches_the_denoisers_text_layers(path_of, tmp_path):
    outputs, inputs = tiny_models.weights("klein", "dit")["txt_in.weight"].shape
    shapes = {"lora_down": (2, inputs), "lora_up": (outputs, 2)}
    file = write_safetensors(
        tmp_path / "style.safetensors",
        {
            f"diffusion_model.txt_in.{name}.weight": np.random.RandomState(1).randn(*shape).astype(np.float32)
            for name, shape in shapes.items()
        },
    )
    runtime = gesso.Runtime(**CPU)

    def draw(in_text, in_sampler):
        with gesso.Model(runtime, path_of("klein")) as plain, gesso.Workflow(runtime) as w:
            models = [plain, w.add("lora", model=plain, path=file, strength=1)]
            text = w.add("text", model=models[in_text], text="a fox")
            empty = w.add("empty", model=plain, width=32, height=32)
            latent = w.add(
                "sample", model=models[in_sampler], positive=text, latent=empty, steps=2, cfg_scale=1
            )
            return w.job(w.add("decode", latent=latent)).run()[0].tobytes()

    assert draw(False, False) == draw(True, False) != draw(False, True) == draw(True, True)
