"""Controls from Python, and the edges of tools/make_canny_expected.py."""

import sys
from pathlib import Path

import gesso
import numpy as np
import pytest
from edit.edits import scene
from PIL import Image

TESTS = Path(__file__).parent.parent
sys.path += [str(TESTS / folder) for folder in ("control", "edit", "families", "lora")]

from control_models import write_file, write_model  # noqa: E402

pytestmark = pytest.mark.usefixtures("built")

CPU = {"device": "cpu", "threads": 1}
PHOTO = Image.open(TESTS / "trained/data/astronaut.png").convert("RGB")
STEPS = 64 * np.random.default_rng(0).integers(0, 4, (37, 53, 3), dtype=np.uint8)


def edges(picture, **thresholds):
    with gesso.Runtime(**CPU) as runtime:
        w = gesso.Workflow(runtime)
        return w.run(w.add("canny", picture=w.picture(picture), **thresholds))[0]


@pytest.mark.parametrize(
    ("name", "picture", "thresholds"),
    [
        ("photo", PHOTO, {}),
        ("faint", PHOTO, {"low": 10, "high": 300}),
        ("steps", STEPS, {"low": 500, "high": 900}),
    ],
    ids=["photo", "faint", "steps"],
)
def test_edges_are_those_of_opencv(name, picture, thresholds):
    expected = np.array(Image.open(TESTS / f"python/data/canny-{name}.png").convert("RGB"))
    assert 0.02 < expected.mean() / 255 < 0.5
    assert np.array_equal(np.array(edges(picture, **thresholds)), expected)


def test_a_control_takes_one_value_or_a_list_and_pictures_or_paths(tmp_path):
    engine, net = gesso.Engine(write_model(tmp_path, "sd1")[1], **CPU), write_file(tmp_path, "sd1-net")
    hint = scene(32, 24)
    edges(hint).save(tmp_path / "edges.png")

    def draw(**options):
        return engine.generate("a fox", steps=2, seed=1, width=32, height=24, **options).tobytes()

    steered = draw(control_net=net, control_image=hint, canny=True, control_strength=0.5)
    assert steered != draw()
    assert steered == draw(control_net=[net], control_image=[tmp_path / "edges.png"], control_strength=[0.5])
    assert steered == draw(
        control_net=[net, net],
        control_image=[hint, hint],
        control_preprocessor=["none", "canny"],
        control_strength=[0, 0.5],
    )


def test_a_control_that_is_replaced_on_disk_is_read_again(tmp_path):
    engine, net = gesso.Engine(write_model(tmp_path, "sd1")[1], **CPU), write_file(tmp_path, "sd1-net")
    other = write_file(tmp_path, "sd1-other-net")

    def draw(path):
        steering = {"control_net": path, "control_image": scene(16, 16)}
        return engine.generate("a", steps=1, seed=1, width=16, height=16, **steering).tobytes()

    before, expected = draw(net), draw(other)
    Path(other).replace(net)
    assert draw(net) == expected != before
