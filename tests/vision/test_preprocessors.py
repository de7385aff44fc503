"""gesso preprocess, and the same preprocessors before a control."""

import json

import numpy as np
import pictures
import pytest
from containers import write_safetensors
from PIL import Image
from vision_cases import DEPTH_SIZES, expected, photograph
from vision_models import DEPTH, depth_anything


@pytest.fixture
def preprocess(run, tmp_path):
    def make_map(size, *flags, **options):
        photograph(size).save(tmp_path / "in.png")
        (tmp_path / "map.png").unlink(missing_ok=True)
        usual = ("-o", "map.png", "--backend", "cpu", "-t", 1)
        done = run("gesso", "preprocess", "in.png", *usual, *flags, cwd=tmp_path, **options)
        return done.stderr if done.returncode else pictures.read(tmp_path / "map.png")

    return make_map


def assert_depth(actual, size):
    decibels = pictures.psnr(actual, np.dstack([expected("depth-{}x{}".format(*size))] * 3))
    print(f"{decibels:.1f} dB")
    assert decibels > 60


@pytest.mark.parametrize("size", DEPTH_SIZES, ids=str)
@pytest.mark.parametrize("file", ["depth.pth", "depth.safetensors"])
def test_depth_agrees_with_transformers(preprocess, files, device, size, file):
    flags = ("--preprocessor", "depth", "--depth-model", files / file, "--backend", device)
    assert_depth(preprocess(size, *flags), size)


def test_depth_on_lavapipe(preprocess, files, lavapipe, tmp_path):
    if not lavapipe:
        pytest.skip("this needs `make lavapipe`")
    flags = ("--preprocessor", "depth", "--depth-model", files / "depth.pth", "--backend", "vulkan0")
    environment = lavapipe | {"XDG_CACHE_HOME": str(tmp_path)}
    assert_depth(preprocess(DEPTH_SIZES[1], *flags, env=environment), DEPTH_SIZES[1])


@pytest.mark.parametrize(
    ("name", "small"), [("tile", (37, 48)), ("tile:1", (75, 96)), ("tile:7.5", (10, 12))]
)
def test_tile_is_pillows_shrinking_and_enlarging(preprocess, name, small):
    coarse = photograph((75, 96)).resize(small, Image.BICUBIC).resize((75, 96), Image.BICUBIC)
    assert np.array_equal(preprocess((75, 96), "--preprocessor", name), coarse)


@pytest.mark.parametrize("name", ["canny:50:120", "depth", "tile:4"])
def test_a_control_sees_the_map_that_is_saved(run, preprocess, files, sd1, tmp_path, name):
    preprocessing = ("--preprocessor", name, "--depth-model", files / "depth.pth")
    preprocess((48, 32), *preprocessing)
    job = (*sd1, "-p", "a fox", "--steps", 1, "--cfg-scale", 1, "--backend", "cpu", "-t", 1)
    job += ("--control-net", files / "sd1-net.safetensors", "--control-image")
    for result, flags in {"a": ("in.png", *preprocessing), "b": ("map.png",), "c": ("in.png",)}.items():
        run("gesso", "run", *job, *flags, "-o", f"{result}.png", cwd=tmp_path)
    within, saved, without = (pictures.read(tmp_path / f"{result}.png") for result in "abc")
    assert np.array_equal(within, saved) and not np.array_equal(within, without)


@pytest.mark.parametrize(
    ("name", "file", "words"),
    [
        ("depth", None, "--depth-model"),
        ("depth", "boxes.pt", "this is YOLOv8, and not Depth Anything V2"),
        ("depth", "clip.safetensors", "neither Depth Anything V2 nor"),
        ("depth:3", "depth.pth", "not 'depth:3'"),
        ("canny:50", None, "not 'canny:50'"),
        ("tile:0.5", None, "factor"),
        ("pose", None, "not 'pose'"),
    ],
)
def test_refusals(preprocess, files, name, file, words):
    model = ("--depth-model", files / file) if file else ()
    assert words in preprocess((42, 42), "--preprocessor", name, *model, status=1)


@pytest.mark.parametrize(
    "name",
    [
        "pretrained.pos_embed",
        "pretrained.patch_embed.proj.weight",
        "depth_head.resize_layers.0.weight",
        "depth_head.resize_layers.1.bias",
        "depth_head.scratch.layer2_rn.weight",
    ],
)
def test_a_tensor_that_does_not_fit_is_named(preprocess, tmp_path, name):
    tensors = depth_anything(**DEPTH | {"layers": 1})
    tensors[name] = np.ascontiguousarray(tensors[name][..., 1:])
    path = write_safetensors(tmp_path / "odd.safetensors", tensors)
    assert name in preprocess((42, 42), "--preprocessor", "depth", "--depth-model", path, status=1)


@pytest.mark.parametrize(("file", "title"), [("depth.pth", "Depth Anything V2"), ("boxes.pt", "YOLOv8")])
def test_inspect_knows_them(run, files, file, title):
    assert title in run("gesso", "inspect", files / file).stdout


@pytest.mark.parametrize(
    ("name", "config", "found"),
    [
        ("depth_anything_vits14.pth", None, "version 1"),
        ("depth_anything_v2_metric_hypersim_vits.pth", None, "a metric model"),
        ("model.pth", {"backbone_config": {"out_indices": [9, 10, 11, 12]}}, "version 1"),
        ("model.pth", {"depth_estimation_type": "metric"}, "a metric model"),
        ("metric.pth", {"backbone_config": {"out_indices": [3, 6, 9, 12]}}, None),
    ],
)
def test_other_versions_of_depth_anything_are_refused(preprocess, files, tmp_path, name, config, found):
    (tmp_path / name).write_bytes((files / "depth.pth").read_bytes())
    if config:
        (tmp_path / "config.json").write_text(json.dumps(config | {"model_type": "depth_anything"}))
    flags = ("--preprocessor", "depth", "--depth-model", tmp_path / name)
    if found:
        assert found in preprocess((42, 42), *flags, status=1)
    else:
        assert_depth(preprocess((42, 42), *flags), (42, 42))
