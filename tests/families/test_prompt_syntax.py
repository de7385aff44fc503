"""What people type in A1111 and ComfyUI, through the library's own defaults."""

import json

import numpy as np
import pictures
import pytest
from containers import write_safetensors
from family_cases import EXPECTED, inversion

SMALL = ("--backend", "cpu", "-t", 1, "-W", 32, "-H", 32, "--steps", 2, "--precision", "f32")
WITHOUT_A1111 = ("--extra-sample-args", "a1111_syntax=0")
CHUNKS = json.loads((EXPECTED / "chunks.json").read_text())  # from tools/make_chunk_cases.py


@pytest.fixture
def paint(run, published, model_flags, tmp_path):
    """The picture of `gesso run`, or its message if it is to fail."""

    def painted(family, prompt, *flags, status=0):
        model = model_flags(family) if family in ("klein", "anima", "krea2") else published(family)
        job = ("gesso", "run", *model, *SMALL, "-p", prompt, "-o", "picture.png", *flags)
        done = run(*job, status=status, cwd=tmp_path)
        return done.stderr if status else pictures.read(tmp_path / "picture.png")

    return painted


@pytest.mark.parametrize(
    ("family", "is_on"), [("sd1", True), ("sdxl", True), ("anima", True), ("klein", False)]
)
def test_weights_and_chunks_are_on_where_people_write_them(paint, family, is_on):
    prompt = "a (cat:3) BREAK snow"
    usual = paint(family, prompt)
    assert np.array_equal(usual, paint(family, prompt, "--prompt-weights")) == is_on
    assert np.array_equal(usual, paint(family, prompt, "--no-prompt-weights")) != is_on


@pytest.mark.parametrize("family", ["klein", "krea2", "z-image", "sd1"])
def test_a_weight_near_one_barely_changes_the_picture(paint, family):
    weighted = paint(
        family, "a red (fox:1.00001), (deep:0.99999) (snow:1.00001) at  (dusk:1.00001)", "--prompt-weights"
    )
    pictures.assert_close(weighted, paint(family, "a red fox, deep snow at  dusk"), "f32")


def test_a_form_that_comes_to_one_prompt_gives_its_picture(paint):
    plain = paint("sd1", "a (fox:2)", "-n", "hen")
    for prompt in (
        "a ([fox:fox:0.5]:2)",
        "a ([fox|fox]: 2 )",
        "a [dog:(fox:2):0]",
        "a (fox:2):0.5 AND a (fox:2):.5",
    ):
        assert np.array_equal(paint("sd1", prompt, "-n", "[hen:cat:2]"), plain), prompt


def test_like_prompts_joined_by_and_add_their_guidance(paint):
    joined = paint("sd1", "a fox AND a fox", "--cfg-scale", 1)
    pictures.assert_close(joined, paint("sd1", "a fox", "--cfg-scale", 2), "f32")


@pytest.mark.parametrize(
    ("family", "prompt", "flags", "words"),
    [
        ("sd1", "a:2000 AND b", (), "a weight around AND must be from -1000 to 1000"),
        ("sd1", " AND ".join("abcdefghijklmnopq"), (), "AND joins more than 16 prompts"),
        ("sd1", "a {red|blue} fox", ("--no-dynamic-prompts",), "{one|other} is ComfyUI's random choice"),
        (
            "anima",
            "a fox",
            ("-n", "{red|blue}", "--no-dynamic-prompts"),
            "{one|other} is ComfyUI's random choice",
        ),
        ("anima", "a fox, embedding:inkwash", (), "embedding:NAME calls a textual inversion"),
    ],
)
def test_what_needs_more_is_refused_by_name(paint, family, prompt, flags, words):
    assert words in paint(family, prompt, *flags, status=1)


def test_without_a1111s_syntax_those_forms_are_text(paint):
    peer = paint("sd1", "[dog|cat] AND (fox: 2) {red|blue}", *WITHOUT_A1111, "--no-dynamic-prompts")
    assert np.array_equal(peer, paint("sd1", r"(dog|cat:0.909090909) and (fox: 2:1.1) \{red|blue\}"))


@pytest.mark.parametrize("name", CHUNKS)
def test_a_long_prompt_is_cut_where_a1111_cuts_it(paint, tmp_path, name):
    write_safetensors(tmp_path / "inversions/ink-wash.safetensors", inversion("sd1"))
    flags = ("--embd-dir", "inversions", "--steps", 1)
    cut_by_hand = paint("sd1", " BREAK ".join(CHUNKS[name]["chunks"]), *flags, *WITHOUT_A1111)
    assert np.array_equal(paint("sd1", CHUNKS[name]["prompt"], *flags), cut_by_hand)


@pytest.mark.parametrize("flags", [WITHOUT_A1111, ("--no-prompt-weights",)])
def test_without_a1111s_syntax_a_chunk_is_filled(paint, flags):
    words = CHUNKS["comma-within-reach"]["prompt"].split()
    filled = paint("sd1", " ".join([*words[:75], "BREAK", *words[75:]]))
    assert np.array_equal(paint("sd1", " ".join(words), *flags), filled)
    assert not np.array_equal(paint("sd1", " ".join(words)), filled)
