"""The nodes of a detailer, in Python, against Ultralytics and OpenCV."""

import gesso
import numpy as np
import pytest
import vision_cases as cases
from containers import write_safetensors
from PIL import Image, ImageFilter
from vision_cases import box_mask, expected, expected_boxes
from vision_models import YOLO, yolov8

pytestmark = pytest.mark.usefixtures("built")


@pytest.fixture
def masks(files):
    """masks(file, [arguments of detected_mask, ...], **arguments of detect)"""

    def find(file, each, device="cpu", size=cases.DETECTED_SIZE, limits=None, **arguments):
        usual = {"input_size": cases.INPUT_SIZE, "confidence": cases.CONFIDENCE, "max_detections": cases.MOST}
        with gesso.Runtime(device=device, threads=1, **limits or {}) as runtime:
            w = gesso.Workflow(runtime)
            detector = gesso.Model(runtime, files / file, vision=True)
            picture = w.picture(cases.photograph(size))
            found = w.add("detect", detector=detector, picture=picture, **usual | arguments)
            return np.array(w.run(*(w.add("detected_mask", detections=found, **own) for own in each)))

    return find


def first(count):
    return [{"index": index} for index in range(count)]


def area(box):
    return (box[2] - box[0]) * (box[3] - box[1])


@pytest.mark.parametrize("file", ["boxes.pt", "converted.safetensors"])
def test_boxes_agree_with_ultralytics(masks, device, file):
    *found, beyond = masks(file, first(cases.MOST + 1), device)
    assert np.array_equal(found, [box_mask(box) for box in expected_boxes()])
    assert not beyond.any()


def test_confidences_agree_with_ultralytics(masks):
    confidence = expected_boxes()[4][4]
    for margin, count in ((-2e-4, 5), (2e-4, 4)):
        assert masks("boxes.pt", first(7), confidence=confidence + margin).any((1, 2)).sum() == count


def test_outlines_agree_with_ultralytics(masks, device):
    """It leaves out those that are empty."""
    found = [mask for mask in masks("outlines.pt", first(cases.MOST), device) if mask.any()]
    assert np.array_equal(np.concatenate(found), expected("outlines"))


def test_offsets_dilation_and_erosion_agree_with_opencv(masks):
    each = [{"index": 0, "x_offset": x, "y_offset": y, "dilate_erode": k} for x, y, k in cases.MASK_CHANGES]
    assert np.array_equal(np.concatenate(masks("outlines.pt", each)), expected("changed"))


def test_merging_inverting_and_blurring(masks):
    merged = np.max([box_mask(box) for box in expected_boxes()], axis=0)
    blurred = Image.fromarray(255 - merged).filter(ImageFilter.GaussianBlur(3))
    assert np.array_equal(masks("boxes.pt", [{}, {"invert": True, "blur": 3}]), [merged, blurred])


CHOICES = {
    "largest": ({"largest": 3}, lambda boxes: sorted(boxes, key=area, reverse=True)[:3]),
    "left": ({"sort_by": "left_to_right"}, sorted),
    "centre": (
        {"sort_by": "center_to_edge"},
        lambda boxes: sorted(boxes, key=lambda b: np.hypot(b[0] + b[2] - 160, b[1] + b[3] - 104)),
    ),
    "ratios": (
        {"min_ratio": 0.01, "max_ratio": 0.03},
        lambda boxes: [box for box in boxes if 0.01 <= area(box) / (160 * 104) <= 0.03],
    ),
}


@pytest.mark.parametrize(("arguments", "choose"), CHOICES.values(), ids=CHOICES)
def test_choosing_and_sorting(masks, arguments, choose):
    wanted = [box_mask(box) for box in choose(expected_boxes())]
    *found, beyond = masks("boxes.pt", first(len(wanted) + 1), **arguments)
    assert np.array_equal(found, wanted) and not beyond.any()


def test_a_larger_picture_has_the_same_box_in_proportion(masks):
    ys, xs = np.nonzero(masks("boxes.pt", first(1), size=(480, 312))[0])
    found = np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])
    assert np.abs(found / 3 - expected_boxes()[0][:4]).max() < 1.5


def test_small_buffers_change_nothing(masks):
    whole, cut = (
        masks("outlines.pt", first(3), input_size=640, limits=limits)
        for limits in ({}, {"max_buffer_bytes": 1 << 20})
    )
    assert whole.any() and np.array_equal(whole, cut)


@pytest.mark.parametrize(
    "name", ["model.0.bn.running_var", "model.4.m.1.cv1.conv.weight", "model.22.proto.upsample.weight"]
)
def test_a_tensor_that_does_not_fit_is_named(masks, tmp_path, name):
    tensors = yolov8(**YOLO, outlines=True)
    tensors[name] = np.ascontiguousarray(tensors[name][..., 1:])
    with pytest.raises(gesso.BadFile, match=name):
        masks(write_safetensors(tmp_path / "odd.safetensors", tensors), first(1))


def test_python_preprocesses(files):
    with gesso.Runtime(device="cpu", threads=1) as runtime:
        w = gesso.Workflow(runtime)
        estimator = gesso.Model(runtime, files / "depth.pth", vision=True)
        (depth,) = w.run(w.preprocess(w.picture(cases.photograph((42, 42))), "depth", estimator))
    assert np.abs(np.asarray(depth)[..., 0].astype(int) - expected("depth-42x42")).max() <= 1
