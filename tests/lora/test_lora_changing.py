"""test_engine.c changes adapters on one engine. Here it does so with the tiny decoder."""

import os
import subprocess

from containers import write_safetensors
from tiny_models import as_published


def test_changing_adapters_with_the_tiny_decoder(bin_dir, tiny_models, tmp_path):
    tiny = write_safetensors(tmp_path / "tiny.safetensors", as_published("anima", "tiny"))
    command = [bin_dir.parent / "tests" / "bin" / "test_lora_engine", tiny]
    environment = {**os.environ, "GESSO_TINY_MODELS": str(tiny_models)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "OK ] each_picture" in done.stdout
