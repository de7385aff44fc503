"""Fixtures that start servers. Each server must end cleanly on SIGTERM, with no sanitizer's report."""

import contextlib
import sys
from pathlib import Path

import pytest
from containers import write_safetensors
from server_support import Server, chromium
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

        def start(*arguments, program="gesso", env=None, port=0, cwd=None):
            server = Server([*commands[program], "-t", 1, *arguments], env, port, cwd)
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


def write_loras(root, family):
    """styles/ink.safetensors, and fox.safetensors, which links to a file outside the folder."""
    from lora_files import random_adapter, spell

    for seed, name in enumerate(("outside/real.safetensors", "loras/styles/ink.safetensors")):
        (root / name).parent.mkdir(parents=True)
        adapter = random_adapter("lora", weights(family, "dit"), r"blocks\.0\.", seed=seed)
        write_safetensors(root / name, spell(adapter))
    (root / "loras" / "fox.safetensors").symlink_to(root / "outside" / "real.safetensors")
    return root / "loras"


@pytest.fixture(scope="session")
def lora_dir(tmp_path_factory):
    return write_loras(tmp_path_factory.mktemp("adapters"), "klein")


@pytest.fixture(scope="session")
def anima_lora_dir(tmp_path_factory):
    """Tiny Anima is twenty times as quick as tiny klein, which pads every prompt to 512 tokens."""
    return write_loras(tmp_path_factory.mktemp("adapters"), "anima")


@pytest.fixture
def comfyui(tmp_path, tiny_models):
    """A ComfyUI folder that holds tiny Anima."""
    from comfy_support import make_comfyui

    return make_comfyui(tmp_path / "ComfyUI", tiny_models / "anima")


@pytest.fixture(scope="module")
def browser():
    from page_support import Page

    with chromium("800,900") as driver:
        driver.execute_cdp_cmd("Page.enable", {})
        driver.execute_cdp_cmd("Page.setInterceptFileChooserDialog", {"enabled": True})
        yield Page(driver)


@pytest.fixture
def blank(browser):
    """Fails on an exception in the page, and on anything that its content security policy had to block."""
    yield browser
    browser.driver.get("about:blank")
    assert [entry for entry in browser.driver.get_log("browser") if entry["source"] != "network"] == []
