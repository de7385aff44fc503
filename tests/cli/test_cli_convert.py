"""gesso convert and -M convert: the flags reach the library, whose own tests check the numbers."""

import shutil

import gguf
import pytest
from cli_support import files_in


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


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("gesso convert in.safetensors -o ./in.safetensors", "one of the model's files"),
        ("gesso convert in.safetensors -o out.safetensors", "GGUF only"),
        ("gesso convert absent.safetensors", "absent.safetensors"),
        ("gesso convert in.safetensors --tensor-type-rules mlp=q9", "q9"),
        ("sd-cli -M convert -m in.safetensors --convert-name", "--convert-name: Gesso does not support"),
    ],
)
def test_refusals_leave_nothing(cli, run, tiny_models, command, words):
    shutil.copy(tiny_models / "anima" / "dit.safetensors", cli.folder / "in.safetensors")
    assert words in run(*command.split(), cwd=cli.folder, status=1).stderr
    assert files_in(cli.folder) == ["in.safetensors"]
