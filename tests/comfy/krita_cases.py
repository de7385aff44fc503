"""A folder with the files that Krita AI Diffusion asks for, and graphs of its add-ons' nodes. After a change,
run tools/make_krita_expected.py."""

import json
from pathlib import Path

import control_models
import numpy as np
import tiny_models as tm
from containers import write_torch
from graph_cases import BLOB, CUTOUT, SCENE, SD1, SDXL, empty, file, n, scaled
from graph_models import KITS, built, esrgan, write_kit, write_tensors

FOLDER = Path(__file__).parent / "krita"
WIDTHS, DEPTHS, CONTEXT = (64, 64, 128), (0, 1, 1, 1), 192
HEAD, PATCH = control_models.FOOOCUS_HEAD, "inpaint_v26.fooocus.patch"
ADAPTER, VISION = "ip-adapter_sdxl_vit-h", "clip-vision_vit-h"
UPSCALER, OMNISR, MAT = "4x_NMKD-Superscale-SP_178000_G.pth", "OmniSR_X2_DIV2K", "MAT_Places512_G_fp16"


def fooocus_patch():
    patch, random = {}, np.random.RandomState(0)
    for name, values in built(tm.Scope.linear, "time_embed.2", 256, 256).items():
        codes = random.randint(256, size=values.shape).astype(np.uint8)
        patch[f"diffusion_model.{name}"] = (codes, np.array(-0.05, np.float16), np.array(0.05, np.float16))
    return patch


def write_folder(folder):
    """Narrow klein, SDXL and Anima. The files of MAT and OmniSR only have those networks' names."""
    models = folder / "models"
    for kit in ("sdxl", "klein"):
        write_kit(folder, kit)
    (models / "text_encoders" / file("qwen")).rename(models / "text_encoders" / file("qwen_3_4b"))
    (models / "loras" / file("style")).rename(models / "loras" / file("Hyper-SDXL-8steps-CFG-lora"))
    write_kit(folder, "anima")
    stranger = {"weight": np.ones(4, np.float32)}
    for path, tensors in {
        f"ipadapter/{ADAPTER}": control_models.seeded(
            "ip", control_models.ip_adapter, (0, WIDTHS, DEPTHS, CONTEXT)
        ),
        f"clip_vision/{VISION}": control_models.weights("clip"),
        f"upscale_models/{OMNISR}": stranger,
        f"inpaint/{MAT}": stranger,
        "controlnet/lllite-inpaint": KITS["anima"].files["model_patches/lllite-inpaint"](),
    }.items():
        write_tensors(models / file(path), dict(tensors))
    write_torch(models / "upscale_models" / UPSCALER, control_models.seeded("esrgan", esrgan, 16, 32))
    write_torch(
        models / "inpaint" / HEAD,
        control_models.seeded("head", tm.Scope.random, "head", (WIDTHS[0], 5, 3, 3), 0, 0.1),
    )
    write_torch(models / "inpaint" / PATCH, fooocus_patch())
    return folder


def recorded():
    """The graphs that the plugin has sent, by their jobs' names."""
    return json.loads((FOLDER / "graphs.json").read_text())


def pictures_of(graph):
    ids = [node["inputs"]["id"] for node in graph.values() if node["class_type"] == "ETN_LoadImageCache"]
    return {name: (FOLDER / "sent" / f"{name}.png").read_bytes() for name in ids}


def shown(*masks):
    first = n.MaskToImage(mask=masks[0])
    return n.ImageBatch(image1=first, image2=shown(*masks[1:])) if masks[1:] else first


def box(x, y, width, height, value=1):
    return n.MaskComposite(
        destination=n.SolidMask(value=0, width=64, height=48),
        source=n.SolidMask(value=value, width=width, height=height),
        x=x,
        y=y,
        operation="add",
    )


def merged(layout, count):
    whole = LARGE
    for index in range(count):
        tile = n.ImageInvert(image=n.ETN_ExtractImageTile(image=LARGE, layout=layout, index=index))
        if index % 3 != 1:
            whole = n.ETN_MergeImageTile(image=whole, layout=layout, index=index, tile=tile)
    return whole


def regions(parts, before):
    for mask, text in ((BLOB, "a long " * 40 + "river"), (box(0, 8, 44, 32, 0.8), "a tree")):
        more = {"regions": before} if before else {}
        before = n.ETN_DefineRegion(mask=mask, conditioning=parts.text(text), **more)
    return n.ETN_AttentionMask(model=parts.model, regions=before)


def repainted(image):
    net = n.ControlNetLoader(control_net_name=file("net"))
    return SD1.draw(
        positive=n.ControlNetApply(conditioning=SD1.text(), control_net=net, image=image, strength=1)
    )


HOLE = box(20, 0, 36, 34)
LARGE = scaled(n.EmptyImage(width=8, height=8, batch_size=1, color=0x2060E0), 104, 152)
LARGE = n.ImageCompositeMasked(destination=LARGE, source=SCENE, x=30, y=40, resize_source=False)
LAYOUT = n.ETN_TileLayout(image=LARGE, min_tile_size=80, padding=16, blending=8, multiple=8)
BLURS = [("box", 6), ("linear", 3), ("linear", 11), ("gaussian", 9), ("gaussian", 0)]

CASES = {
    "pictures": {
        "expand": shown(
            *(n.INPAINT_ExpandMask(mask=BLOB, grow=b % 4, blur=b, blur_type=t) for t, b in BLURS)
        ),
        "shrink": shown(*(n.INPAINT_ShrinkMask(mask=HOLE, shrink=4, blur=b, blur_type=t) for t, b in BLURS)),
        "shrink-grey": shown(n.INPAINT_ShrinkMask(mask=BLOB, shrink=2, blur=0, blur_type="box")),
        "stabilize": shown(n.INPAINT_StabilizeMask(mask=BLOB, epsilon=0.3)),
        "blur": n.INPAINT_MaskedBlur(image=CUTOUT, mask=HOLE, blur=24, falloff=4),
        "blur-hard": n.INPAINT_MaskedBlur(image=CUTOUT, mask=BLOB, blur=65, falloff=0),
        "neutral": n.INPAINT_MaskedFill(image=CUTOUT, mask=HOLE, fill="neutral", falloff=5),
        "match": n.INPAINT_ColorMatch(target=CUTOUT, reference=LARGE, exclude_mask=BLOB, strength=0.8),
        "alpha": n.ETN_ApplyMaskToImage(image=CUTOUT, mask=BLOB),
        "tiles": merged(LAYOUT, 6),
        "tile-mask": shown(n.ETN_GenerateTileMask(layout=LAYOUT, index=1)),
        "tile-blend": shown(n.ETN_GenerateTileMask(layout=LAYOUT, index=5, blend=True)),
        "mask-tile": shown(
            n.ETN_ExtractMaskTile(mask=n.ImageToMask(image=LARGE, channel="red"), layout=LAYOUT, index=4)
        ),
    },
    "sdxl": {
        "background": SDXL.draw(
            model=regions(SDXL, n.ETN_BackgroundRegion(conditioning=SDXL.text("a meadow")))
        ),
        "no-background": SDXL.draw(
            model=regions(
                SDXL, n.ETN_DefineRegion(mask=box(0, 0, 64, 48, 0.3), conditioning=SDXL.text("sky"))
            ),
            latent_image=empty(batch_size=2),
            cfg=1,
        ),
    },
}
