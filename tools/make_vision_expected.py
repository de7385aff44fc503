"""Writes tests/vision/expected with transformers, Ultralytics and OpenCV, none of which Gesso ships or needs.

python tools/make_vision_expected.py
"""

import json
import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import transformers
import ultralytics
from PIL import Image

TESTS = Path(__file__).resolve().parent.parent / "tests"
sys.path += [str(TESTS / "e2e"), str(TESTS / "vision")]

import vision_cases as cases  # noqa: E402
import vision_models as models  # noqa: E402


def depth_model(tensors: dict[str, Any], sizes: dict[str, Any]) -> Any:
    layers, width = sizes["layers"], sizes["width"]
    backbone = transformers.Dinov2Config(
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
        image_size=sizes["grid"] * models.PATCH,
        patch_size=models.PATCH,
        out_indices=[layers * n // 4 for n in (1, 2, 3, 4)],
        reshape_hidden_states=False,
    )
    config = transformers.DepthAnythingConfig(
        backbone_config=backbone,
        reassemble_hidden_size=width,
        neck_hidden_sizes=list(sizes["necks"]),
        fusion_hidden_size=sizes["features"],
    )
    model = transformers.DepthAnythingForDepthEstimation(config).eval()
    model.load_state_dict({name: torch.tensor(values) for name, values in tensors.items()})
    return model


def depth_map(model: Any, picture: Image.Image) -> Any:
    """Its processor has the published settings. The picture must be as large as the model sees it."""
    side = model.config.backbone_config.image_size
    processor = transformers.DPTImageProcessorPil(
        size={"height": side, "width": side},
        keep_aspect_ratio=True,
        ensure_multiple_of=models.PATCH,
        resample=Image.Resampling.BICUBIC,
        image_mean=[0.485, 0.456, 0.406],
        image_std=[0.229, 0.224, 0.225],
    )
    with torch.no_grad():
        outputs = model(**processor(picture, return_tensors="pt"))
    depth = processor.post_process_depth_estimation(outputs, [picture.size[::-1]])[0]["predicted_depth"]
    return ((depth - depth.min()) / (depth.max() - depth.min()) * 255).round().byte().numpy()


def detector(outlines: bool) -> Any:
    name = "yolov8n-seg.yaml" if outlines else "yolov8n.yaml"
    yolo = ultralytics.YOLO(name)
    scaled = yolo.model.yaml | {"scales": {"n": [0.33, 1 / 16, 1024]}, "nc": models.YOLO["classes"]}
    yolo.model = type(yolo.model)(scaled, verbose=False).eval()
    tensors = {n: torch.tensor(v) for n, v in models.yolov8(**models.YOLO, outlines=outlines).items()}
    counters = {n: v for n, v in yolo.model.state_dict().items() if n.endswith("num_batches_tracked")}
    yolo.model.load_state_dict(tensors | counters)
    return yolo


def predict(yolo: Any) -> Any:
    settings = {"imgsz": cases.INPUT_SIZE, "conf": cases.CONFIDENCE, "iou": 0.45, "max_det": cases.MOST}
    return yolo.predict(cases.photograph(cases.DETECTED_SIZE), retina_masks=True, verbose=False, **settings)[
        0
    ]


def changed(mask: Any, x: int, y: int, kernel: int) -> Any:
    moved = cv2.warpAffine(mask, np.array([[1.0, 0, x], [0, 1, -y]]), mask.shape[::-1])
    return (cv2.dilate if kernel > 0 else cv2.erode)(moved, np.ones((abs(kernel),) * 2, np.uint8))


def save(name: str, pixels: Any) -> None:
    Image.fromarray(pixels).save(cases.EXPECTED / f"{name}.png", optimize=True)


def main() -> None:
    model = depth_model(models.in_transformers(models.depth_anything(**models.DEPTH)), models.DEPTH)
    for width, height in cases.DEPTH_SIZES:
        save(f"depth-{width}x{height}", depth_map(model, cases.photograph((width, height))))

    found = predict(detector(outlines=False)).boxes
    boxes = [[round(number, 4) for number in row] for row in found.data.tolist()]
    (cases.EXPECTED / "boxes.json").write_text("[\n" + ",\n".join(map(json.dumps, boxes)) + "\n]\n")
    outlines = predict(detector(outlines=True)).masks.data.byte().numpy() * 255
    save("outlines", np.concatenate(outlines))
    save("changed", np.concatenate([changed(outlines[0], *change) for change in cases.MASK_CHANGES]))


if __name__ == "__main__":
    main()
