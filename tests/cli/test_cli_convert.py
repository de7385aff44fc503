"""gesso convert and -M convert: the flags reach the library, whose own tests check the numbers."""

import shutil

import gguf
import pytest
from cli_support import QUICK, files_in, read_picture


def test_both_programs_convert_alike(cli, run, tiny_models):
    source = tiny_models / "anima" / "dit.safetensors"
    flags = ["--type", "f32", "--tensor-type-rules", r"blocks\.0\.mlp=f16", "--tensor-type-rules", "mlp=q4_0"]
    done = run("gesso", "convert", source, "-o", "new/dit.gguf", *flags, "-t", 1, cwd=cli.folder)
    assert "to 'new/dit.gguf'" in done.stdout
    run("sd-cli", "-M", "convert", "--diffusion-model", source, *flags, cwd=cli.folder)
    assert (cli.folder / "output.gguf").read_bytes() == (cli.folder / "new" / "dit.gguf").read_bytes()

    types = {t.name: t.tensor_type.name for t in gguf.GGUFReader(cli.folder / "output.gguf").tensors}
    layers = ("0.mlp.layer1", "1.mlp.layer1", "1.self_attn.q_proj")
    assert [types[f"net.blocks.{layer}.weight"] for layer in layers] == ["F16", "Q4_0", "F32"]
    assert cli.picture("--diffusion-model", "output.gguf").size == (16, 16)


def test_several_parts_make_one_file(cli, run):
    run(
        "sd-cli",
        "-M",
        "convert",
        *cli.model_flags("anima"),
        "--type",
        "f32",
        "-o",
        "all.gguf",
        cwd=cli.folder,
    )
    names = [t.name for t in gguf.GGUFReader(cli.folder / "all.gguf").tensors]
    assert {name.split(".")[0] for name in names} == {"model", "text_encoders", "vae"}
    run("sd-cli", "-m", "all.gguf", *QUICK, "--precision", "f32", "-o", "one.png", cwd=cli.folder)
    assert read_picture(cli.folder / "one.png").pixels == cli.picture("--precision", "f32").pixels

    again = ["-M", "convert", "-m", "all.gguf", *cli.model_flags("anima")[-2:]]
    run("sd-cli", *again, cwd=cli.folder)
    assert sorted(t.name for t in gguf.GGUFReader(cli.folder / "output.gguf").tensors) == sorted(names)
    twice = ["-M", "convert", "-m", "all.gguf", "--llm", "output.gguf", "-o", "twice.gguf"]
    assert "Name one file for each part" in run("sd-cli", *twice, cwd=cli.folder, status=1).stderr


def test_convert_name_gives_one_part_its_prefix(cli, run, tiny_models):
    source = tiny_models / "anima" / "vae.safetensors"
    run("sd-cli", "-M", "convert", "--vae", source, "--convert-name", cwd=cli.folder)
    assert {t.name.split(".")[0] for t in gguf.GGUFReader(cli.folder / "output.gguf").tensors} == {"vae"}


def test_type_rules_while_loading_are_those_of_converting(cli, run, tiny_models):
    rules = ["--tensor-type-rules", r"^net\.blocks\.\d\.mlp\.=q4_0"]
    run("gesso", "convert", tiny_models / "anima" / "dit.safetensors", *rules, cwd=cli.folder)
    loaded = cli.picture(*rules)
    assert loaded.pixels == cli.picture("--diffusion-model", "output.gguf").pixels != cli.picture().pixels
    assert loaded.settings["gesso"]["type_rules"] == rules[1]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("gesso convert in.safetensors -o ./in.safetensors", "one of the model's files"),
        ("gesso convert in.safetensors -o out.safetensors", "GGUF only"),
        ("gesso convert absent.safetensors", "absent.safetensors"),
        ("gesso convert in.safetensors --tensor-type-rules mlp=q9", "q9"),
        ("sd-cli -M convert --vae absent --llm in.safetensors", "absent"),
    ],
)
def test_refusals_leave_nothing(cli, run, tiny_models, command, words):
    shutil.copy(tiny_models / "anima" / "dit.safetensors", cli.folder / "in.safetensors")
    assert words in run(*command.split(), cwd=cli.folder, status=1).stderr
    assert files_in(cli.folder) == ["in.safetensors"]
