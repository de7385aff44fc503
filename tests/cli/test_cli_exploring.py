"""Grids, dynamic prompts, random seeds, names with fields, many pictures to upscale, and help."""

import json
import re

import numpy as np
import pytest
from cli_support import RUN, UPSCALER, files_in, read_picture, write_picture
from PIL import Image


@pytest.fixture
def gesso(cli):
    return lambda *flags, **options: cli(*flags, program=RUN, **options)


@pytest.fixture
def repeated(cli, run, model_flags):
    def repeat(name, *flags):
        again = (*model_flags("anima"), "--backend", "cpu", "-t", 1, "-o", "again.png", *flags)
        run("gesso", "run", "--from", name, *again, cwd=cli.folder)
        return read_picture(cli.folder / "again.png")

    return repeat


def cells_of(done, folder):
    return [read_picture(folder / image["path"]) for image in json.loads(done.stdout)["images"]]


def place_in(sheet, cell):
    """The row and the column of the pixel at which the sheet has this picture."""
    wanted = np.frombuffer(cell.pixels, np.uint8).reshape(cell.size[1], cell.size[0], 3)
    windows = np.lib.stride_tricks.sliding_window_view(sheet, wanted.shape)[:, :, 0]
    (place,) = [
        p
        for p in np.argwhere((windows[:, :, 0, 0] == wanted[0, 0]).all(-1))
        if (windows[tuple(p)] == wanted).all()
    ]
    return tuple(place)


def test_a_grid_has_the_pictures_of_single_runs_in_their_places(cli, gesso, repeated):
    axes = ("--grid", "steps=1-3(+2)", "--grid", 'replace=fox,"猫, \u00e9"', "--grid", "circular=off,on")
    cells = cells_of(gesso(*axes, "--json"), cli.folder)
    assert len({cell.pixels for cell in cells}) == 8
    assert cells[7] == cli.picture("--steps", 3, "-p", "a 猫, \u00e9", "--circular", program=RUN)
    assert (
        cells[2] == cli.picture("--steps", 1, "-p", "a 猫, \u00e9", program=RUN) == repeated("output_2.png")
    )
    sheet = np.asarray(Image.open(cli.folder / "output_grid.png"))
    places = [place_in(sheet, cell) for cell in cells]
    rows, columns = sorted({y for y, _ in places}), sorted({x for _, x in places})
    assert places == [(y, x) for y in rows for x in columns] and len(columns) == 2
    assert sheet[: rows[0], columns[1] :].min() < 128 and sheet[rows[3] :, : columns[0]].min() < 128


def test_a_grid_of_models_shares_its_random_seed_and_takes_them_in_turn(run, tiny_models, tmp_path):
    axes = ("--grid", f"model=demo,{tiny_models / 'klein'}", "--grid", "cfg-scale=1-2[3]")
    flags = ("-p", "a", "-W", 16, "-H", 16, "--steps", 1, "--backend", "cpu", "-t", 1, "--json")
    done = run("gesso", "run", *axes, *flags, "-o", "{model} {cfg_scale}.png", cwd=tmp_path, seeded=False)
    names = [image["path"] for image in json.loads(done.stdout)["images"]]
    assert names == [f"{model} {scale}.png" for model in ("demo", "klein") for scale in (1, 1.5, 2)]
    assert len({cell.settings["seed"] for cell in cells_of(done, tmp_path)}) == 1


@pytest.mark.parametrize(
    ("axis", "message"),
    [
        ("steps=1,0", "steps: 0: --steps must be from 1"),
        ("steps=1-9(-1)", "has no values"),
        ("steps=1-2000", "more than 1024"),
        ("cfg-scal=1", "Did you mean cfg_scale?"),
        ("sampler=euler,eulr", "Did you mean euler?"),
        ("replace=wolf,dog", "no prompt has 'wolf'"),
        ("replace=fox,<lora:gone:1>", "gone"),
        ("max-ram=8,0.0001", "max-ram: 0.0001"),
        ("hires=yes", "on or off"),
        ("output=a,b", "the same for all"),
        ('prompt="a', "quote"),
        ("steps", "as in cfg-scale=3,5,7"),
    ],
)
def test_a_bad_cell_stops_a_grid_before_any_is_painted(cli, axis, message):
    assert message in cli.refusal("--grid", axis, program=RUN)


def test_a_grid_goes_on_past_a_cell_without_a_usable_picture(cli, gesso, loras):
    flags = ("-p", "<lora:ink:1e38>", "--lora-model-dir", loras, "--grid", "replace=1e38,1")
    assert "1 of 2 cells failed" in gesso(*flags, status=1).stderr
    assert files_in(cli.folder) == ["output_1.png", "output_grid.png"]


def test_each_picture_has_the_prompt_and_the_loras_of_its_seed(cli, gesso, loras, repeated):
    template = ("-p", "a {fox <lora:ink:1>|owl|cat <lora:oil:1>}", "-n", "{x|y}", "--cfg-scale", 2)
    folder = ("--lora-model-dir", loras)
    done = gesso(*template, *folder, "-s", 1, "-b", 12, "--json")
    prompts = [image["prompt"] for image in json.loads(done.stdout)["images"]]
    assert len(set(prompts)) == 3 and all(f"Prompt: {prompt}\n" in done.stderr for prompt in prompts)
    for prompt in set(prompts):
        index = len(prompts) - 1 - prompts[::-1].index(prompt)
        picture = read_picture(cli.folder / f"output_{index}.png")
        plain = ("-p", prompt, "-n", picture.settings["prompt"]["negative"], "--cfg-scale", 2)
        assert picture == cli.picture(*plain, *folder, "-s", 1 + index, program=RUN)
    assert picture == repeated(f"output_{index}.png", *folder)
    assert picture == cli.picture(*template, *folder, "-s", 1 + index, program=RUN)


def test_a_missing_lora_of_any_picture_is_found_first(cli):
    assert "gone" in cli.refusal("-p", "{9::a|<lora:gone:1>}", "-b", 64, program=RUN)


@pytest.mark.parametrize(("program", "flags"), [("sd-cli", ()), (RUN, ("--no-dynamic-prompts",))])
def test_braces_can_stay_text(cli, program, flags):
    picture = cli.picture("-p", "{a|b}", "--no-prompt-weights", *flags, program=program)
    assert picture.settings["prompt"]["positive"] == "{a|b}"


def test_a_batch_with_choices_and_random_seeds_resumes(cli, gesso):
    (cli.folder / "list.txt").write_text("{a|b|c|d|e}{a|b|c|d|e}\n<lora:gone:1>\n")
    flags = ("--prompts", "list.txt", "-b", 3, "-s", -1, "-o", "out/")
    assert "3 made, 0 already" in gesso(*flags, status=1).stdout
    assert "0 made, 3 already" in gesso(*flags, status=1).stdout


def test_the_seed_is_random_and_shown_but_not_in_a_batch(cli, gesso):
    seeds = [int(re.search(r"seed (\d+)", gesso(seeded=False).stdout)[1]) for _ in range(2)]
    assert seeds[0] != seeds[1] == read_picture(cli.folder / "output_1.png").settings["seed"]
    (cli.folder / "list.txt").write_text("a fox\n")
    assert "(seed 42," in gesso("--prompts", "list.txt", seeded=False).stdout


def test_variations_of_a_picture_repeat(cli, gesso, repeated):
    gesso("-s", 3, "--variation-strength", 0.1, "-b", 2)
    first, second = (read_picture(cli.folder / f"output_{i}.png") for i in range(2))
    assert first.pixels != second.pixels and second.settings["seed"] == 3
    assert re.search(r"Variation seed: \d+, Variation seed strength: 0.1,", second.parameters)
    assert repeated("output_1.png") == second


@pytest.mark.parametrize(
    ("output", "names"),
    [
        ("new/", ["new/output_0.png", "new/output_1.png", "new/output_2.png", "new/output_3.png"]),
        ("{seed}.jpg", ["7.1.jpg", "7.jpg", "8.1.jpg", "8.jpg"]),
        ("{prompt}/{other}%d", [f"a-Füchs-d-seed/{{other}}{i}.png" for i in range(4)]),
    ],
)
def test_names_have_fields_and_replace_nothing(cli, gesso, output, names):
    for _ in range(2):
        gesso("-p", "../a: Füchs\n%d {seed}", "-s", 7, "-b", 2, "-o", output)
    assert [name for name in files_in(cli.folder) if "." in name] == names


def test_a_batch_refuses_names_that_it_could_not_find_again(cli):
    (cli.folder / "list.txt").write_text("a fox\n")
    assert "resumed" in cli.refusal("--prompts", "list.txt", "-s", -1, "-o", "{seed}.png", program=RUN)


def test_a_folder_is_upscaled_past_a_broken_file(run, tmp_path):
    (tmp_path / "in").mkdir()
    for seed, name in enumerate(("in/a.png", "in/c.v2.png", "d.png")):
        write_picture(tmp_path / name, seed=seed)
    for name in ("b.png", "notes.txt"):
        (tmp_path / "in" / name).write_text("no picture")
    flags = ("--upscale-model", UPSCALER, "--backend", "cpu", "-t", 1)
    done = run("gesso", "upscale", "in", "d.png", *flags, "-o", "out/", cwd=tmp_path, status=1)
    assert "b.png" in done.stderr and "1 of 4" in done.stderr
    assert files_in(tmp_path / "out") == ["a.png", "c.v2.png", "d.png"]
    run("gesso", "upscale", "d.png", *flags, cwd=tmp_path)
    run("gesso", "upscale", "in/a.png", "d.png", *flags, cwd=tmp_path)
    alone, *others = (read_picture(tmp_path / name) for name in ("output.png", "out/d.png", "d-upscaled.png"))
    assert others == [alone, alone]


@pytest.mark.parametrize(
    ("arguments", "meant"),
    [
        (["rnu"], "run"),
        (["run", "--setps"], "--steps"),
        (["run", "--cfg_scale"], "--cfg-scale"),
        (["run", "--negative"], "--negative-prompt"),
        (["run", "--sampler"], "--sampling-method"),
        (["run", "--scheduler", "karas"], "karras"),
        (["pull", "klien-4b"], "klein-4b"),
        (["run", "klien-4b", "-p", "a"], "klein-4b"),
        (["run", "--zebra"], None),
    ],
)
def test_a_slip_gets_a_suggestion(run, comfyui, arguments, meant):
    found = re.search(r"Did you mean (.*?)\?", run("gesso", *arguments, status=1).stderr)
    assert (found and found[1]) == meant


def test_a_slip_in_the_name_of_ones_own_model_gets_a_suggestion(run, comfyui, tiny_models):
    (comfyui / "diffusion_models/myPainter_v2.safetensors").symlink_to(tiny_models / "anima/dit.safetensors")
    assert "Did you mean myPainter_v2?" in run("gesso", "run", "mypainter", "-p", "a", status=1).stderr


def test_the_help_is_short_and_its_flags_exist(run):
    short, whole = (run("gesso", "run", flag).stdout for flag in ("--help", "--help-all"))
    assert short.count("\n") < 50 and "--hires-scale" in whole
    listed = set(re.findall(r"--[\w-]+", whole.partition("\nModel\n")[2]))
    assert listed >= set(re.findall(r"--[\w-]+", short))
