"""Compares Gesso with transformers and Ultralytics on trained weights and a photograph.

    PYTHONPATH=python GESSO_PREFIX=build python tools/check_vision.py PHOTOGRAPH [DETECTOR.pt ...]

It downloads facebook/dinov2-small and runs it under a random head. Ultralytics runs whatever a .pt holds, so
name only files that you trust. The photograph's shorter side must have 518 pixels or more.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import gesso
import make_vision_expected as reference
import numpy as np
import ultralytics
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.numpy import load_file

SMALL = {"width": 384, "layers": 12, "grid": 37, "necks": (48, 96, 192, 384), "features": 64}
INPUT_SIZE, CONFIDENCE, MOST = 640, 0.3, 16


def check_depth(runtime: Any, photograph: Image.Image, folder: Path) -> bool:
    tensors = reference.models.in_transformers(reference.models.depth_anything(**SMALL))
    trained = load_file(hf_hub_download("facebook/dinov2-small", "model.safetensors"))
    tensors |= {f"backbone.{name}": values for name, values in trained.items()}
    wanted = reference.depth_map(reference.depth_model(tensors, SMALL), photograph)
    path = reference.models.write_exactly(folder / "depth.safetensors", tensors)
    w = gesso.Workflow(runtime)
    (depth,) = w.run(w.preprocess(w.picture(photograph), "depth", gesso.Model(runtime, path, vision=True)))
    decibels = 10 * np.log10(255**2 / np.mean((np.asarray(depth, float)[..., 0] - wanted) ** 2))
    print(f"depth with trained DINOv2: {decibels:.1f} dB")
    return bool(decibels > 60)


def check_detector(runtime: Any, photograph: Image.Image, path: str) -> bool:
    """At a size that neither program scales, since their filters differ."""
    picture = photograph.copy()
    picture.thumbnail((INPUT_SIZE, INPUT_SIZE))
    result = ultralytics.YOLO(path).predict(picture, conf=CONFIDENCE, iou=0.45, max_det=MOST, verbose=False)[
        0
    ]
    wanted = [(*np.floor(box[:2]), *np.ceil(box[2:])) for box in result.boxes.xyxy.numpy()]
    w = gesso.Workflow(runtime)
    detector = gesso.Model(runtime, path, vision=True)
    found = w.add("detect", detector=detector, picture=w.picture(picture), confidence=CONFIDENCE)
    masks = w.run(*(w.add("detected_mask", detections=found, index=i) for i in range(MOST)))
    boxes = [box for mask in masks if (box := mask.getbbox())]
    print(f"{path}: Gesso finds {boxes}, and Ultralytics {np.array(wanted, int).tolist()}")
    return bool(boxes) and boxes == wanted


def main() -> None:
    photograph = Image.open(sys.argv[1]).convert("RGB")
    with gesso.Runtime() as runtime, tempfile.TemporaryDirectory() as folder:
        results = [check_depth(runtime, photograph, Path(folder))]
        results += [check_detector(runtime, photograph, path) for path in sys.argv[2:]]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
