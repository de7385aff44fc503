import numpy as np
import pytest
from cli_support import Cli
from containers import write_safetensors
from safetensors.numpy import save_file
from tiny_models import as_published, weights


@pytest.fixture
def cli(run, bin_dir, model_flags, tmp_path):
    folder = tmp_path / "cwd"
    folder.mkdir()
    return Cli(run, bin_dir, model_flags, folder)


@pytest.fixture(scope="session")
def plain_picture(run, bin_dir, model_flags, tmp_path_factory):
    """What `cli.picture()` gives without flags."""
    return Cli(run, bin_dir, model_flags, tmp_path_factory.mktemp("plain")).picture()


@pytest.fixture(scope="session")
def loras(tmp_path_factory):
    """A folder with two adapters for the tiny Anima: ink.safetensors and styles/oil.safetensors."""
    folder = tmp_path_factory.mktemp("loras")
    (folder / "styles").mkdir()
    outputs, inputs = weights("anima", "dit")["net.blocks.1.mlp.layer1.weight"].shape
    for seed, name in enumerate(("ink", "styles/oil")):
        noise = np.random.default_rng(seed).standard_normal
        parts = {"down": noise((2, inputs), np.float32) / 4, "up": noise((outputs, 2), np.float32)}
        tensors = {f"diffusion_model.blocks.1.mlp.layer1.lora_{part}.weight": v for part, v in parts.items()}
        save_file(tensors, folder / f"{name}.safetensors")
    return folder


@pytest.fixture(scope="session")
def taesd(tmp_path_factory):
    """A tiny autoencoder for the tiny Anima."""
    return write_safetensors(
        tmp_path_factory.mktemp("tae") / "tae.safetensors", as_published("anima", "tiny")
    )


@pytest.fixture
def comfyui(tmp_path, monkeypatch):
    """An empty models folder of ComfyUI, and no other place in which models could be found."""
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    folder = tmp_path / "home" / "ComfyUI" / "models"
    for name in ("diffusion_models", "text_encoders", "vae"):
        (folder / name).mkdir(parents=True)
    return folder
