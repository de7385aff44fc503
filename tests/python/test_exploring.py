"""Variation seeds, dynamic prompts and help, from Python."""

import collections
import json
import pydoc
from pathlib import Path

import gesso
import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("built")

CPU = {"device": "cpu", "threads": 1}
SMALL = {"width": 16, "height": 16, "steps": 1, "cfg_scale": 1}
VARIATIONS = json.loads((Path(__file__).parent.parent / "sample/variations.json").read_text())


@pytest.fixture
def parts(tiny_models):
    names = {"diffusion_model": "dit", "text_encoder": "encoder", "autoencoder": "vae"}
    return {name: tiny_models / "anima" / f"{part}.safetensors" for name, part in names.items()}


@pytest.fixture
def engine(parts):
    with gesso.Engine(**parts, **CPU) as opened:
        yield opened


def prompt_of(picture):
    return picture.info["parameters"].partition("\nSteps: ")[0]


@pytest.fixture
def picks(engine, tmp_path):
    """The prompts that a template gives for some seeds."""

    def pick(template, count, files=None):
        for name, data in (files or {}).items():
            (tmp_path / "cards" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "cards" / name).write_bytes(data)
        batch = engine.generate_batch(
            template, wildcard_folder=tmp_path / "cards", batch_count=count, **SMALL
        )
        return collections.Counter(map(prompt_of, batch))

    return pick


@pytest.mark.parametrize("case", VARIATIONS, ids=lambda case: case["settings"]["rng"])
def test_a_variation_starts_from_forges_noise(parts, case):
    with gesso.Runtime(**CPU) as runtime:
        model, w = gesso.Model(runtime, **parts), gesso.Workflow(runtime)
        text, empty = w.add("text", model=model, text="a"), w.add("empty", model=model, width=48, height=32)
        stopped = {"sigmas": [1, 0.5], "stop_at": 0, "cfg_scale": 1, "sampler": "euler"}
        (noise,) = w.run(
            w.add("sample", model=model, positive=text, latent=empty, **stopped, **case["settings"])
        )
    assert noise.shape == (16, 1, 4, 6)
    assert np.abs(noise.ravel() - case["noise"]).max() < 1e-5


def test_a_batch_of_variations_keeps_its_seed_and_repeats(engine):
    varied = {"seed": 5, "variation_strength": 0.25, **SMALL}
    first, second = engine.generate_batch("a", variation_seed=2**63, batch_count=2, **varied)
    alone = engine.generate("a", variation_seed=2**63 + 1, **varied)
    assert first.tobytes() != second.tobytes() == alone.tobytes()
    assert gesso.read_settings(second).items() >= (varied | {"variation_seed": 2**63 + 1}).items()
    assert engine.generate(from_picture=second).tobytes() == second.tobytes()


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{a | b{1|2}} x", {"a x", "b1 x", "b2 x"}),
        ("x{|y}", {"x", "xy"}),
        ("{0::a|b|1.5::c}", {"b", "c"}),
        ("{2$$a|b}", {"a, b", "b, a"}),
        ("{1-9$$ and $$a|b}", {"a", "b", "a and b", "b and a"}),
        ("{\n# one | two\n a # first\n|#ff0000\n}", {"a", "#ff0000"}),
        ("{[a|b]|c}", {"[a|b]", "c"}),
        ('{"text": "a|b", "in": {"k": "{x|y}"}}', {f'{{"text": "a|b", "in": {{"k": "{k}"}}}}' for k in "xy"}),
        ("{{best}} \\{a|b\\} {a|b", {"{{best}} \\{a|b\\} {a|b"}),
        ("__Colour__", {"red", "grün"}),
        ("{2$$-$$__colour__}", {"red-grün", "grün-red"}),
        ("__animals/*__", {"red fox", "grün fox", "owl"}),
    ],
)
def test_a_template_gives_its_choices_and_no_others(picks, template, expected):
    files = {
        "colour.txt": "\ufeffred # warm\r\n\r\n# a note\r\ngrün".encode(),
        "animals/land.txt": b"__colour__ fox\n",
        "animals/air.txt": "owl\r\n".encode("utf-16"),
    }
    assert picks(template, 8 * len(expected), files).keys() == expected


def test_weights_are_odds(picks):
    """150 are expected, with a deviation of 6."""
    assert 130 < picks("{3::a|b}", 200)["a"] < 170


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("__colur__", "Did you mean colour"),
        ("__../secret__", "there is no"),
        ("__loop__", "nested more than 32 deep"),
        ("__wide0__", "too many choices"),
        ("__empty__", "has no choices"),
        ("__latin__", "latin.txt.*not UTF-8"),
        ("${x=!{a|b}} ${x}", "variables"),
    ],
)
def test_a_bad_template_is_refused(picks, tmp_path, template, message):
    (tmp_path / "secret.txt").write_text("secret")
    files = {"colour.txt": b"red", "loop.txt": b"a __loop__", "empty.txt": b"# none", "latin.txt": b"gr\xfcn"}
    files |= {f"wide{i}.txt": f"__wide{i + 1}__ ".encode() * 9 for i in range(9)} | {"wide9.txt": b"a"}
    with pytest.raises(gesso.Error, match=message):
        picks(template, 1, files)


def test_choices_are_made_only_on_request_and_one_job_has_one_prompt(engine):
    assert prompt_of(engine.generate("{a|b}", prompt_weights=False, **SMALL)) == "{a|b}"
    with pytest.raises(gesso.BadArgument, match="a job for each"):
        engine.job("{a|b}", dynamic_prompts=True, batch_count=2)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("num_inference_steps", "Use steps"),
        ("guidance_scale", "Use cfg_scale"),
        ("generator", "Use seed"),
        ("negativ_prompt", "Did you mean 'negative_prompt'"),
        ("cfg", "Did you mean 'cfg_scale'"),
        ("threads", "belongs to the Engine"),
    ],
)
def test_an_unknown_keyword_leads_to_ours(engine, name, advice):
    with pytest.raises(TypeError, match=advice):
        engine.generate("a", **{name: 1})


def test_help_lists_every_keyword():
    listed = {word for line in pydoc.render_doc(gesso.Engine).splitlines() for word in line.split()[1:2]}
    assert {row["name"] for row in gesso.options()} - listed == {"model"}
