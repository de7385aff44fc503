"""Parsing: what is accepted, what is refused, and the help that front ends read."""

import json
import re
import shlex

import pytest

# The flags of stable-diffusion.cpp that cannot change a text-to-image job on these models.
HARMLESS = shlex.split("""
    --lora-model-dir nowhere --lora-apply-mode at_runtime --params-backend te=disk --offload-to-cpu --mmap
    --eager-load --auto-fit --stream-layers --auto-fit off --fa --diffusion-fa --flash-attn off,diffusion=on
    --diffusion-conv-direct --vae-conv-direct --conv-direct auto --disable-prefetch
    --disable-segmented-compute --sage-attn --linear-scale 0.5 --attn-scale 0 --conditioning-cache-size 0
    --batched-cfg off --llm_vision v.gguf --qwen2vl_vision v.gguf --hires-upscalers-dir d --embd-dir d
    --prediction sd3_flow --vae-format wan --split-mode row --control-net-cpu --force-sdxl-vae-conv-scale
    --chroma-disable-dit-mask --chroma-enable-t5-mask --qwen-image-zero-cond-t --chroma-t5-mask-pad 1
    --guidance 2 --clip-skip 2 --strength 0.3 --vae-tiling --vae-tile-size 32x32 --vae-tile-overlap 0.25
    --vae-relative-tile-size 2x2 --ref-image-args preset=flux2 --increase-ref-index
    --disable-auto-resize-ref-image --image-preprocess target=init --img-cfg-scale 2 --cache-option warmup=1
    --scm-mask 1,0 --scm-policy static --hires-upscaler "Latent (nearest)" --hires-scale 2
    --hires-denoising-strength 0.7 --hires-sigmas 1,0 --hires-width 0 --hires-height 0 --hires-steps 0
    --hires-upscale-tile-size 128 --upscale-repeats 1 --upscale-tile-size 128 --slg-scale 0.0
    --skip-layer-start 0.01 --skip-layer-end 0.2 --skip-layers [7,8,9] --ad-prompt x --ad-negative-prompt x
    --extra-ad-args a=1 --extra-tiling-args a=1 --control-type canny --control-strength 0.9
    --ip-adapter-strength 1 --pm-style-strength 20 --pulid-id-weight 1 --moe-boundary 0.875 --vace-strength 1
    --video-frames 1 --fps 16 --timestep-shift 0 --qwen-image-layers 3 --high-noise-steps -1 --temporal-tiling
    --high-noise-cfg-scale 7 --high-noise-img-cfg-scale 7 --high-noise-guidance 3.5 --high-noise-eta 0
    --high-noise-slg-scale 0 --high-noise-skip-layer-start 0 --high-noise-skip-layer-end 1
    --high-noise-skip-layers [1] --high-noise-sampling-method euler -M vid_gen -M img_gen --preview none
    --preview-path p.png --preview-interval 1 --preview-noisy --taesd-preview-only --convert-name
    --image i.png --metadata-format json --metadata-raw --metadata-brief --metadata-all --canny --taesd ""
    --color --log-level debug --max-vram 0 --clip-on-cpu --vae-on-cpu --no-mmap --precision auto --auto-fit
    -i "" --mask "" -r "" --upscale-model "" --mask-blur 4 --only-masked --max-ram 0 --max-buffer 0
    --model-args chroma_use_t5_mask=1 --cache-mode off
""")

LACKING = [
    *(("-M", mode) for mode in ("vid_gen",)),
    ("--model-args", "x=1"),
    ("--slg-scale", "2.5"),
    ("--timestep-shift", "250"),
    ("--video-frames", "33"),
    *(
        (flag, "x")
        for flag in shlex.split("""
            --rpc-servers
            --photo-maker --pulid-weights --motion-module
            --high-noise-diffusion-model --uncond-diffusion-model --embeddings-connectors --audio-vae
            --audio-encoder --end-img --control-video --pm-id-images-dir
            --pm-id-embed-path --pulid-id-embedding --ref-video --ref-video-audio --ref-audio
            --imat-out --imat-in -l --listen-ip --listen-port --serve-html-path
        """)
    ),
]

BAD_VALUES = {
    "--steps": ["abc", "", "0", "-1", "4x", "4.5", "10001", "4294967300", "9" * 30],
    "-W": ["0", "8193"],
    "-b": ["0"],
    "-t": ["1025"],
    "--cfg-scale": ["nan", "inf", "-1", "1e39", "4,5", ""],
    "--eta": ["nan"],
    "--strength": ["1.5"],
    "--fps": ["fast"],
    "-s": ["", "1.5", "18446744073709551616", "-9223372036854775809", "--1"],
    "--sigmas": ["", "[]", "1,,0", "1,0,", "[1,0", "1,0]", "1,nan", "1 0"],
    "--sampling-method": ["", "eulr", "euler, euler_a"],
    "--scheduler": ["ltx2"],
    "--type": ["q9"],
    "--precision": ["f64"],
    "--prediction": ["edm_v", "flux2_flow"],
    "--vae-format": ["flux2"],
    "--flash-attn": ["--mmap", "on,vae=maybe"],
    "--backend": ["", "brain=cpu", "te=", "diffusion=cuda0&cuda1", "c" * 100],
    "--max-vram": ["lots", "cuda0=nan", "1e300", ""],
    "--max-ram": ["-1", "lots"],
    "--max-buffer": ["-1"],
    "--mask-blur": ["-1"],
    "--upscale-repeats": ["0"],
    "--preview": ["all"],
    "--vae": [""],
    "-o": [""],
}


def test_harmless_flags_change_nothing(cli, plain_picture):
    assert cli.picture(*HARMLESS).pixels == plain_picture.pixels


@pytest.mark.parametrize("flags", LACKING, ids=" ".join)
def test_a_lacking_feature_is_refused_by_name(cli, flags):
    assert f"{' '.join(flags)}: Gesso does not support" in cli.refusal(*flags)


@pytest.mark.parametrize(("flag", "value"), [(f, v) for f, values in BAD_VALUES.items() for v in values])
def test_a_bad_value_is_refused(cli, flag, value):
    assert flag in cli.refusal(flag, value)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--steps"], "--steps needs a value"),
        (["--steps=4"], "Put a space"),
        (["--step", "4"], "unknown argument: --step."),
        (["-p", "a", "fox"], "Put quotes"),
        (["--json"], "does not apply"),
        (["--llm", "missing.gguf"], "missing.gguf"),
        (["--backend", "abacus0"], "abacus0"),
        (["--backend", "cpu", "--backend", "VAE=abacus1"], "abacus1"),
        (["--backend", "*=cpu, text-encoder=abacus2"], "abacus2"),
        (["--backend", "auto", "--max-vram", "cuda0=2,cuda1=-2"], "a cap on one device"),
        (["--backend", "vulkan99"], "vulkan99"),
        (["-M", "upscale"], "needs -i and --upscale-model"),
        (["-M", "metadata"], "--image"),
        (["--sigmas", "0.5,1"], "sigma"),
    ],
)
def test_a_mistake_is_explained(cli, flags, words):
    assert words in cli.refusal(*flags)


def test_only_sd_cli_answers_a_bad_flag_with_its_usage(run):
    assert "--sampling-method" in run("sd-cli", "--nonsense", status=1).stdout
    assert "no model" in run("sd-cli", status=1).stderr
    assert run("gesso", "run", "--nonsense", status=1).stdout == ""


def test_the_modules_that_are_named_outrank_the_default(cli):
    done = cli("--backend", "abacus,unet=CPU,controlnet=abacus", "--clip-on-cpu", "--vae-on-cpu", "-v")
    assert len(re.findall(r"\[DEBUG\] .* on cpu ", done.stdout)) == 3


def test_a_value_may_look_like_a_flag_and_the_last_one_wins(cli):
    picture = cli.picture("-p", "--help", "-W", 64, "--width", 24)
    assert picture.parameters.startswith("--help\n")
    assert picture.size == (24, 16)


def test_help_has_the_lists_that_front_ends_read(run):
    text = run("sd-cli", "--help").stdout

    def menu(flag):
        line = next(line for line in text.splitlines() if line.strip().startswith(flag))
        return set(re.search(r"\[(.*?)\]", line)[1].split(", "))

    assert {"euler", "euler_a", "dpm++2m", "lms"} <= menu("--sampling-method")
    assert {"discrete", "sgm_uniform", "flux2", "beta"} <= menu("--scheduler")
    assert {"f16", "bf16", "q8_0"} <= menu("--type")
    assert menu("--rng") == menu("--sampler-rng") == {"cuda", "cpu", "std_default"}
    assert menu("--preview") == {"none", "proj", "tae", "vae"}
    assert "flux_flow" in menu("--prediction")
    assert "--auto-fit [on|off]" in text
    flags = {word for word in HARMLESS if word.startswith("--")} | {flags[0] for flags in LACKING}
    assert flags <= set(re.split(r"[\s,]+", text))


def test_the_name_chooses_the_face(run, bin_dir, tmp_path):
    (tmp_path / "sd").symlink_to(bin_dir / "gesso")
    for program in ("sd-cli", tmp_path / "sd"):
        assert re.fullmatch(
            r"stable-diffusion\.cpp version \S+, commit \S+\n", run(program, "--version").stdout
        )
    assert re.fullmatch(r"gesso \d+\.\d+\.\d+\n", run("gesso", "--version").stdout)


def test_devices_are_listed_in_three_ways(run):
    devices = json.loads(run("gesso", "devices", "--json").stdout)["devices"]
    assert "cpu" in [device["name"] for device in devices]
    assert run("sd-cli", "--list-devices").stdout == "".join(
        f"{d['name']}\t{d['description']}\n" for d in devices
    )
    table = run("gesso", "devices").stdout
    assert all(device["description"] in table for device in devices)
