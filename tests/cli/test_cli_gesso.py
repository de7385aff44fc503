"""The commands of gesso."""

import json
import re
import shutil
import subprocess

import pytest
from cli_support import QUICK, RUN, files_in, read_picture
from safetensors import safe_open


def test_help(run):
    overview = run("gesso", "--help").stdout
    assert run("gesso", status=1).stderr == overview
    for command in ("run", "upscale", "plan", "bench", "convert", "pull", "list", "devices", "inspect"):
        assert f"  {command} " in overview
        text = run("gesso", command, "--help-all" if command == "run" else "--help").stdout
        assert ("--json" in text) == (command not in ("upscale", "convert", "pull"))
        assert ("--repeats" in text) == (command == "bench")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("paint", "unknown command 'paint'"),
        ("run -p x", "no model"),
        ("run demo", "no prompt"),
        ("run demo -p a fox", "Put quotes"),
        ("run nowhere -p x", "nowhere"),
        ("bench demo --repeats 0", "--repeats"),
        ("pull", "name a model"),
        ("convert", "name a file"),
        ("upscale a.png", "--upscale-model"),
        ("run demo -p x --device-profile strix-halo", "does not apply"),
        ("inspect", "name a file"),
        ("inspect nowhere.gguf", "nowhere.gguf"),
        ("devices --steps 4", "does not apply"),
    ],
)
def test_mistakes(run, arguments, words):
    done = run("gesso", *arguments.split(), status=1)
    assert done.stdout == ""
    assert re.fullmatch(f"gesso: .*{words}.*\n", done.stderr)


def test_the_demo_model(run, tmp_path):
    done = run("gesso", "run", "demo", "-p", "a red triangle", "--steps", 1, cwd=tmp_path)
    assert "Saved output.png (seed " in done.stdout
    assert "Model: demo," in read_picture(tmp_path / "output.png").parameters


def test_official_defaults_and_quiet_output(run, model_flags, tmp_path):
    done = run("gesso", "run", *model_flags("klein"), "-p", "a fox", "-W", 16, "-H", 16, cwd=tmp_path)
    assert "Steps: 4, CFG scale: 1.000000," in read_picture(tmp_path / "output.png").parameters
    first, variant, device, *bars, last = done.stdout.splitlines()
    assert variant.startswith("variant distilled: assumed")
    assert re.fullmatch(r"auto chose the device \w+ \(.+\)", device)
    assert first.endswith("16x16, 4 steps of euler, CFG 1")
    assert [re.fullmatch(r"Sampling \[[=> ]+\] (\d)/4, \d+:\d\d left", bar)[1] for bar in bars] == list(
        "1234"
    )
    assert last.startswith("Saved output.png")
    assert done.stderr == ""


def test_the_variant_chooses_the_official_settings(run, model_flags, tmp_path):
    flags = [*model_flags("klein"), "-p", "a fox", "-W", 16, "-H", 16, "--steps", 1, "--json"]
    done = run("gesso", "run", *flags, "--variant", "base", cwd=tmp_path)
    assert json.loads(done.stdout)["images"][0]["report"]["cfg_scale"] == 4


def test_a_terminal_gets_one_line_redrawn(cli):
    drawn = cli.on_terminal().split("\r\n")[2]
    assert re.search(r"\rSampling \[=+> +\] 1/2, \d+:\d\d left\x1b\[K\r", drawn)
    assert "\r\x1b[KSaved output.png" in drawn


def test_brackets_are_text_if_asked(cli):
    flags = [
        "-p",
        "a (fox:1.5)",
        "--scheduler",
        "simple",
        "--rng",
        "cuda",
        "-s",
        1,
        "--sampling-method",
        "euler",
    ]
    weighted = cli.picture(*flags).pixels
    assert cli.picture(*flags, "--no-prompt-weights", program=RUN).pixels != weighted
    assert cli.picture(*flags, program=RUN).pixels == weighted


def test_json_has_stdout_to_itself(cli):
    done = cli("--json", "-b", 2, "-s", 5, "-o", 'a"猫', program=RUN)
    images = [(image["path"], image["report"]["seed"]) for image in json.loads(done.stdout)["images"]]
    assert images == [('a"猫_0.png', "5"), ('a"猫_1.png', "6")]
    assert "Saved" in done.stderr


def test_models_by_name(cli, run, tiny_models, comfyui):
    assert "klein-4b" in run("gesso", "list").stdout
    assert "klein-4b" in json.dumps(json.loads(run("gesso", "list", "--json").stdout))
    assert "no-such-model" in run("gesso", "pull", "no-such-model", status=1).stderr
    assert (
        "gesso pull anima"
        in run("gesso", "run", "anima", "-p", "x", status=1, stdin=subprocess.DEVNULL).stderr
    )

    for part, name in (("encoder", "text_encoders/qwen_3_06b_base"), ("vae", "vae/qwen_image_vae")):
        (comfyui / f"{name}.safetensors").symlink_to(tiny_models / "anima" / f"{part}.safetensors")
    shutil.copy(tiny_models / "anima" / "dit.safetensors", cli.folder / "my-finetune.safetensors")
    run("gesso", "run", "my-finetune.safetensors", *QUICK, cwd=cli.folder)
    picture = read_picture(cli.folder / "output.png")
    assert (
        "Model: my-finetune.safetensors, " in picture.parameters
        and "VAE: qwen_image_vae" in picture.parameters
    )
    assert picture.pixels == cli.picture(program=RUN).pixels


def test_inspect(run, tiny_models):
    path = tiny_models / "klein" / "dit.safetensors"
    with safe_open(path, "numpy") as file:
        names = file.keys()
        shapes = {name: file.get_slice(name).get_shape() for name in names}
    result = json.loads(run("gesso", "inspect", path, "--json").stdout)
    assert {tensor["name"]: tensor["shape"] for tensor in result["tensors"]} == shapes
    brief, full = (run("gesso", "inspect", path, *flags).stdout for flags in ([], ["-v"]))
    assert f"{len(shapes)} tensors" in brief and "diffusion model: " in brief
    for name, shape in shapes.items():
        assert name not in brief
        assert re.search(f" {' x '.join(map(str, shape))} +{name}\n", full)


@pytest.mark.parametrize(("family", "width"), [("klein", 32), ("anima", 64), ("krea2", 32)])
def test_inspect_gives_the_width_of_a_denoisers_encoder(run, tiny_models, family, width):
    result = json.loads(run("gesso", "inspect", tiny_models / family / "dit.safetensors", "--json").stdout)
    assert [part["encoder_width"] for part in result["parts"]] == [width]


def test_bench(cli):
    result = json.loads(cli("--repeats", 1, "--json", program="gesso bench").stdout)
    assert [stage["name"] for stage in result["stages"]] == ["encode", "prompt", "step", "decode"]
    assert files_in(cli.folder) == []

    text = cli("--repeats", 1, "-v", "-o", "kept.png", program="gesso bench").stdout
    assert files_in(cli.folder) == ["kept.png"]
    row = re.search(r"\nstep +cpu +(\S+) ms +(\S+) ms +(\S+)% +\S+\n +\S+ ms  \d+ x \w+", text)
    time, limit, percent = map(float, row.groups())
    rounding = 0.0005
    low, high = 100 * (limit - rounding) / (time + rounding), 100 * (limit + rounding) / (time - rounding)
    assert low - 0.05 <= percent <= high + 0.05
