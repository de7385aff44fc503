import sys
from collections.abc import Callable
from pathlib import Path

import pytest
from cases import CASES

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("demo", "server", "store")]


@pytest.fixture(scope="session")
def native_demo(run: Callable, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The demo's picture from this machine's own build."""
    from platform_support import DEMO

    path = tmp_path_factory.mktemp("native") / "demo.png"
    run("gesso", *DEMO, "-o", path)
    return path


@pytest.fixture(scope="session")
def native_sketch(run: Callable, tmp_path_factory: pytest.TempPathFactory) -> Path:
    from platform_support import SKETCH

    path = tmp_path_factory.mktemp("native") / "sketch.png"
    run("gesso", *SKETCH, "-o", path)
    return path


@pytest.fixture(scope="session")
def case_flags(model_flags: Callable) -> Callable:
    """The flags of sd-cli for a tiny model's job, whose picture diffusers has made."""
    return lambda name: [*model_flags(CASES[name].family), *CASES[name].flags, "--precision", "f32"]
