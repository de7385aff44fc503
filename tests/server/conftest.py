"""Fixtures that start servers. Each server must end cleanly on SIGTERM, with no sanitizer's report."""

import contextlib
import sys
from pathlib import Path

import pytest
from containers import write_safetensors
from server_support import Server
from tiny_models import weights

sys.path.append(str(Path(__file__).parent.parent / "lora"))


@contextlib.contextmanager
def starter(bin_dir):
    """start("demo") runs gesso serve. `program` may be "sd-server", or "faulty" for the one in faulty.c."""
    commands = {
        "gesso": [bin_dir / "gesso", "serve"],
        "sd-server": [bin_dir / "sd-server"],
        "faulty": [bin_dir.parent / "tests" / "bin" / "faulty_gesso", "serve"],
    }
    with contextlib.ExitStack() as stack:

        def start(*arguments, program="gesso", env=None):
            server = Server([*commands[program], "-t", 1, *arguments], env)
            stack.callback(server.stop)
            return server

        yield start


@pytest.fixture
def serve(bin_dir):
    with starter(bin_dir) as start:
        yield start


@pytest.fixture(scope="module")
def serve_module(bin_dir):
    with starter(bin_dir) as start:
        yield start


@pytest.fixture(scope="session")
def lora_dir(tmp_path_factory):
    """Adapters for tiny klein: styles/ink.safetensors, and fox.safetensors, which links to ../outside."""
    from lora_files import random_adapter, spell

    root = tmp_path_factory.mktemp("adapters")
    for seed, name in enumerate(("outside/real.safetensors", "loras/styles/ink.safetensors")):
        (root / name).parent.mkdir(parents=True)
        write_safetensors(root / name, spell(random_adapter("lora", weights("klein", "dit"), seed=seed)))
    (root / "loras" / "fox.safetensors").symlink_to(root / "outside" / "real.safetensors")
    return root / "loras"
