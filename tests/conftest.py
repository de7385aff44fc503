"""Fixtures for the tests that run the programs. $GESSO_BIN_DIR holds them; by default it is build/bin."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).resolve().parent
sys.path.insert(0, str(TESTS / "e2e"))  # the generator of tiny models, for the tests of every folder
PACKAGE_SOURCE = str(TESTS.parent / "python")
sys.path.insert(0, PACKAGE_SOURCE)

# Under nohup the programs would inherit that SIGHUP is ignored. They do not inherit a handler.
if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)

SANITIZER_REPORT = re.compile(r"(Address|Leak|Thread|Memory|UndefinedBehavior)Sanitizer|: runtime error: ")


@pytest.fixture(scope="session")
def bin_dir():
    folder = Path(os.environ.get("GESSO_BIN_DIR", TESTS.parent / "build" / "bin")).resolve()
    if not (folder / "gesso").exists():
        pytest.fail(f"{folder} has no gesso: run make, or set GESSO_BIN_DIR", pytrace=False)
    return folder


@pytest.fixture(scope="session")
def sanitised(bin_dir):
    return b"__asan_init" in (bin_dir / "gesso").read_bytes()


@pytest.fixture
def built(bin_dir, sanitised, monkeypatch):
    """The Python package of this checkout, on the build's library."""
    if sanitised:
        pytest.skip("Python cannot load a sanitised library")
    monkeypatch.setenv("GESSO_PREFIX", str(bin_dir.parent))
    monkeypatch.setenv("PYTHONPATH", PACKAGE_SOURCE)


@pytest.fixture(scope="session")
def run(bin_dir, tmp_path_factory):
    """run("sd-cli", "-W", 64, ..., status=0, cwd=None, timeout=120, **options) gives a CompletedProcess.

    It fails on a sanitizer's report, on death by a signal, and on any other exit status than `status`,
    unless that is None. The output is text, with its carriage returns. Options go to subprocess.run.
    Unless `seeded` is false, `gesso run` gets a fixed seed in place of its random one.
    """
    default_cwd = tmp_path_factory.mktemp("cwd")

    def run_program(program, *arguments, status=0, cwd=None, timeout=120, seeded=True, **options):
        command = [str(bin_dir / program), *(a if isinstance(a, bytes) else str(a) for a in arguments)]
        if seeded and command[1:2] == ["run"] and not {"--from", "--workflow", "--prompts"} & {*command}:
            command[2:2] = ["--seed", "42"]  # a later one replaces it
        done = subprocess.run(
            command, capture_output=True, cwd=cwd or default_cwd, timeout=timeout, **options
        )
        done.stdout, done.stderr = (text.decode(errors="replace") for text in (done.stdout, done.stderr))
        shown = f"exit status {done.returncode}\n{done.stderr}\n{done.stdout[-2000:]}"
        assert not SANITIZER_REPORT.search(done.stderr), shown
        assert done.returncode >= 0, shown
        assert status is None or done.returncode == status, shown
        return done

    return run_program


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    """A folder with {klein,anima,krea2}/{dit,encoder,vae}.safetensors, which tests must not change."""
    from tiny_models import FAMILIES, write_family

    folder = tmp_path_factory.mktemp("models")
    for family in FAMILIES:
        write_family(folder / family, family)
    return folder


@pytest.fixture(scope="session")
def model_flags(tiny_models):
    """model_flags("klein") gives the three flags that load a tiny model; dit=PATH etc. replace a part."""

    def flags(family, **replaced):
        result = []
        for part, flag in (("dit", "--diffusion-model"), ("encoder", "--llm"), ("vae", "--vae")):
            result += [flag, str(replaced.get(part, tiny_models / family / f"{part}.safetensors"))]
        return result

    return flags


@pytest.fixture(scope="session")
def lavapipe():
    """The environment in which Mesa's software renderer is the only Vulkan device, or None without it."""
    folder = TESTS.parent / "build" / "lavapipe"
    if not (folder / "libraries").exists():
        return None
    return os.environ | {
        "VK_DRIVER_FILES": str(folder / "share/vulkan/icd.d/lvp_icd.x86_64.json"),
        "VK_LAYER_PATH": str(folder / "share/vulkan/explicit_layer.d"),
        "LD_LIBRARY_PATH": str(folder / "libraries"),
        "GESSO_TEST_VULKAN": "1",
    }


@pytest.fixture(scope="session", autouse=True)
def empty_home(tmp_path_factory):
    """No test sees the models, the store or the caches of whoever runs it."""
    with pytest.MonkeyPatch.context() as patch:
        for name in (
            *("GESSO_HOME", "GESSO_COMFYUI", "XDG_CACHE_HOME", "XDG_DATA_HOME"),
            *("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"),
        ):
            patch.delenv(name, raising=False)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        yield


def pytest_collection_modifyitems(items):
    """The C programs take longest, so they start first and the other workers share out the rest."""
    items.sort(key=lambda item: item.path.name != "test_programs.py")


def pytest_unconfigure(config):
    """The last line counts errors as failures."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter and not hasattr(config, "workerinput"):
        passed, failed, errors = (len(reporter.stats.get(key, [])) for key in ("passed", "failed", "error"))
        reporter.write_line(f"{passed} passed, {failed + errors} failed")
