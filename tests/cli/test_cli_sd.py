"""sd-cli as a stand-in for stable-diffusion.cpp: defaults, seeds, metadata and the log."""

import re
import shlex

import pytest
from cli_support import files_in, read_picture

SMALL = ["-W", 16, "-H", 16]


def test_defaults(run, model_flags, tmp_path):
    run("sd-cli", *model_flags("anima"), *SMALL, cwd=tmp_path)
    assert read_picture(tmp_path / "output.png").parameters.startswith(
        "\nSteps: 20, CFG scale: 7.000000, Guidance: 3.500000, Eta: 0.000000, Seed: 42, Size: 16x16, "
        "Model: , RNG: cuda, Sampler: euler discrete, TE: encoder.safetensors, Unet: dit.safetensors, "
        "VAE: vae.safetensors, Version: stable-diffusion.cpp, SDCPP: {"
    )


@pytest.mark.parametrize(("family", "scheduler"), [("klein", "flux2"), ("krea2", "discrete")])
def test_each_family_has_its_scheduler(cli, family, scheduler):
    assert cli.report(family=family)["scheduler"] == scheduler


@pytest.mark.parametrize(
    ("flags", "scheduler"),
    [
        ("--sampling-method lcm", "lcm"),
        ("--sampling-method tcd", "lcm"),
        ("--sampling-method ddim_trailing", "simple"),
        ("--sampling-method lcm --schedule normal", "discrete"),
    ],
)
def test_some_samplers_bring_their_scheduler(cli, flags, scheduler):
    assert cli.report(*flags.split())["scheduler"] == scheduler


def test_the_anima_command_line(run, model_flags, tmp_path):
    line = """-p "a lovely cat holding a sign says 'anima.cpp'" --cfg-scale 4.5 --fa -H 1024 -W 1024
        --steps 20 --sampling-method euler_a --scheduler sgm_uniform -v --type q8_0"""
    done = run("sd-cli", *model_flags("anima"), *shlex.split(line), *SMALL, cwd=tmp_path)
    assert "sampling using Euler A method" in done.stdout
    parameters = read_picture(tmp_path / "output.png").parameters
    assert "CFG scale: 4.500000, Guidance: 3.500000, Eta: 1.000000" in parameters
    assert "Sampler: euler_a sgm_uniform," in parameters


def test_the_krea2_command_line(run, model_flags, tmp_path):
    line = """-M img_gen --lora-model-dir loras/ -p "..." --conv-direct on --flash-attn on --mmap
        --offload-to-cpu --rng cpu --cfg-scale 1 --sampling-method euler --scheduler discrete --steps 8
        -H 1184 -W 888 -s 614094079319347 -o "2026-10-01 12:00:00+02:00.png" """
    run("sd-cli", *model_flags("krea2"), *shlex.split(line), "-H", 32, "-W", 24, cwd=tmp_path)
    assert files_in(tmp_path) == ["2026-10-01 12:00:00+02:00.png"]
    picture = read_picture(tmp_path / "2026-10-01 12:00:00+02:00.png")
    assert "Seed: 614094079319347, Size: 24x32, Model: , RNG: cpu," in picture.parameters


def test_log_lines_come_in_order(cli):
    done = cli("-W", 20, "-b", 2, "-s", 7)
    speed = r" - \d+\.\d\d(it/s|s/it)\x1b\[K"
    taking = r" completed, taking \d+\.\d\ds\n"
    expected = [
        r"loading diffusion model from '.*dit\.safetensors'\n",
        r"\[WARN \] align image up 20x16 to 24x16 \(multiple=8\)\n",
        "loading tensors" + taking,
        "generate_image 24x16\n",
        "sampling using Euler method\n",
        "get_learned_condition" + taking,
        "generating image: 1/2 - seed 7\n",
        r"\r  \|={25}> {24}\| 1/2" + speed + r"\r  \|={50}\| 2/2" + speed + "\n",
        "sampling" + taking,
        "decode_first_stage" + taking,
        r"save result image 0 to 'output_0\.png' \(success\)\n",
        "generating image: 2/2 - seed 8\n",
        r"generate_image completed in \d+\.\d\ds\n",
        r"save result image 1 to 'output_1\.png' \(success\)\n",
        "2/2 images saved\n$",
    ]
    assert re.search(r"[\s\S]*".join(expected), done.stdout), done.stdout
    assert done.stdout.count("generate_image completed") == 1
    assert done.stderr == ""
    picture = read_picture(cli.folder / "output_0.png")
    assert picture.size == (24, 16)
    assert "Size: 20x16," in picture.parameters


def test_the_log_level_hides_lines(cli):
    output = cli("--log-level", "warn", "-W", 20).stdout
    assert "[WARN ]" in output and "[INFO ]" not in output


def test_picture_i_of_a_batch_is_that_of_seed_plus_i(cli):
    cli("-s", 2**63 - 1, "-b", 2)
    first, second = (read_picture(cli.folder / f"output_{i}.png") for i in range(2))
    assert first.pixels != second.pixels
    assert second == cli.picture("-s", 2**63)
    assert second.settings["seed"] == 2**63


def test_every_bit_of_the_seed_counts(cli, plain_picture):
    assert cli.picture("-s", 2**32 + 42).pixels != plain_picture.pixels
    assert cli.report("-s", 2**64 - 1)["seed"] == str(2**64 - 1)


def test_a_random_seed_is_logged_and_can_be_repeated(cli):
    seeds = [int(re.search(r"1/1 - seed (\d+)", cli("-s", seed).stdout)[1]) for seed in (-1, -(2**63))]
    assert seeds[0] != seeds[1]
    assert read_picture(cli.folder / "output.png") == cli.picture("-s", seeds[1])


def test_custom_sigmas_may_leave_out_the_final_zero(cli):
    report = cli.report("--sigmas", "[1, 0.75, 0.5, 0]")
    assert (report["steps"], report["sigmas"]) == (3, [1, 0.75, 0.5, 0])
    picture = read_picture(cli.folder / "output.png")
    assert "Steps: 3," in picture.parameters
    assert "Sampler: euler, Custom Sigmas: [1.0000, 0.7500, 0.5000, 0.0000], TE:" in picture.parameters
    assert cli.picture("--sigmas", "1,.75,.5").pixels == picture.pixels


def test_the_flow_shift_bends_the_schedule(cli):
    assert cli.report("--scheduler", "simple", "--flow-shift", 4)["sigmas"] == pytest.approx([1, 0.8, 0])


def test_metadata_keeps_text_as_text(cli):
    prompt, negative = 'café, 猫 %s%n "quoted" \\ \n2nd line', "blur 🦊"
    flags = ["--sampler-rng", "cpu", "--clip-skip", 2, "--guidance", 2, "--eta", 0.5, "--cfg-scale", 2]
    picture = cli.picture("-p", prompt, "-n", negative, *flags)
    assert picture.parameters.startswith(
        f"{prompt}\nNegative prompt: {negative}\nSteps: 2, CFG scale: 2.000000, Guidance: 2.000000, "
        "Eta: 0.500000, Seed: 42, Size: 16x16, Model: , RNG: cuda, Sampler RNG: cpu, Sampler: euler"
    )
    assert "Clip skip: 2, Version:" in picture.parameters
    assert b"tEXtparameters\0" + prompt.encode() in (cli.folder / "output.png").read_bytes()
    settings = picture.settings
    assert (settings["schema"], settings["mode"]) == ("sdcpp.image.params/v1", "img_gen")
    assert settings["prompt"] == {"positive": prompt, "negative": negative}
    assert settings["sampling"]["guidance"]["txt_cfg"] == 2
    assert settings["models"]["diffusion_model"] == "dit.safetensors"


def test_a_model_name_need_not_be_utf8(cli, tiny_models):
    (cli.folder / "caf\udce9.safetensors").symlink_to(tiny_models / "anima" / "vae.safetensors")
    assert cli.picture("--vae", b"caf\xe9.safetensors").settings["models"]["vae"] == "caf?.safetensors"


def test_metadata_can_be_left_out(cli):
    assert cli.picture("--disable-image-metadata").parameters is None
