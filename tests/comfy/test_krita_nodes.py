"""The nodes of the add-ons that Krita AI Diffusion needs. tests/server/test_krita.py has its whole graphs."""

import control_models
import krita_cases
import numpy as np
import pictures
import pytest
import vision_models
from containers import write_torch
from graph_cases import ANIMA, BLOB, CUTOUT, RANGE, SCENE, SDXL, combined, file, n, saved, scaled
from graph_models import write_tensors
from graph_session import Session
from krita_cases import ADAPTER, CASES, HEAD, HOLE, LARGE, LAYOUT, MAT, OMNISR, PATCH, VISION, box

LEAST_DECIBELS = 50


@pytest.fixture(scope="module")
def krita_folder(tmp_path_factory):
    return krita_cases.write_folder(tmp_path_factory.mktemp("krita"))


@pytest.fixture
def painter(bin_dir, krita_folder):
    with Session(bin_dir, krita_folder) as opened:
        yield opened


@pytest.mark.parametrize("kit", CASES)
def test_pictures_are_those_of_the_add_ons(bin_dir, krita_folder, device, kit, record_property):
    with Session(bin_dir, krita_folder, device=device) as opened:
        decibels = {
            name: pictures.psnr(
                opened.draw(images), pictures.read(krita_cases.FOLDER / f"expected/{kit}-{name}.png")
            )
            for name, images in CASES[kit].items()
        }
    record_property("decibels", decibels)
    assert {name: found for name, found in decibels.items() if found < LEAST_DECIBELS} == {}


def test_a_border_fill_carries_each_side_inwards(session):
    red, blue = (
        n.EmptyImage(width=w, height=48, batch_size=1, color=c) for w, c in ((64, 0xFF0000), (28, 0xFF))
    )
    both = n.ImageCompositeMasked(destination=red, source=blue, x=36, y=0, resize_source=False)
    hole = box(16, 0, 32, 48)
    spoilt = n.ImageCompositeMasked(destination=both, source=CUTOUT, mask=hole, x=0, y=0, resize_source=False)
    filled = session.draw(n.INPAINT_MaskedFill(image=spoilt, mask=hole, fill="navier-stokes", falloff=0))
    assert np.abs(filled[:, :29].astype(int) - (255, 0, 0)).max() <= 1
    assert np.abs(filled[:, 35:].astype(int) - (0, 0, 255)).max() <= 1


def test_english_passes_the_translator(session):
    answer = session.run(
        n.PreviewAny(source=n.ETN_Translate(text=" art lang:en  a fox lang:en lang:enlang: "))
    )
    assert answer.told("executed")[0][1] == {"text": ["art a fox lang:"]}


def test_the_weight_of_an_encoding_scales_the_projection(painter, krita_folder):
    halved = dict(control_models.weights("clip"))
    halved["visual_projection.weight"] = halved["visual_projection.weight"] / 2
    write_tensors(krita_folder / "models/clip_vision" / file("halved"), halved)
    adapter = n.IPAdapterModelLoader(ipadapter_file=file(ADAPTER))
    usual = {
        "model": SDXL.model,
        "ipadapter": adapter,
        "weight": 0.9,
        "start_at": 0,
        "end_at": 1,
        "attn_mask": BLOB,
    }
    eye, other = (n.CLIPVisionLoader(clip_name=file(name)) for name in (VISION, "halved"))

    def encoded(weight):
        seen = n.IPAdapterEncoder(ipadapter=adapter, image=SCENE, weight=weight, clip_vision=eye)
        return n.IPAdapterEmbeds(**usual, pos_embed=seen, weight_type="linear", embeds_scaling="V only")

    def simple(**more):
        return n.IPAdapter(**usual, image=SCENE, weight_type="standard", **more)

    models = (SDXL.model, encoded(1), simple(), encoded(0.5), simple(clip_vision=other))
    plain, whole, by_name, half, projected = (painter.draw(SDXL.draw(model=m, steps=1)) for m in models)
    assert np.array_equal(whole, by_name)
    assert pictures.psnr(half, projected) > 70
    assert max(pictures.psnr(whole, plain), pictures.psnr(whole, half)) < LEAST_DECIBELS


def test_lllite_draws_what_comfyui_drew_with_its_own_node(painter):
    loaded = n.ETN_control_load(model=ANIMA.model, weights=file("lllite-inpaint"))
    model = n.ETN_control_apply(model=loaded, control_net=loaded[1], image=CUTOUT, mask=BLOB, **RANGE)
    expected = pictures.read(krita_cases.FOLDER.parent / "expected/anima/lllite-inpaint.png")
    assert pictures.psnr(painter.draw(ANIMA.draw(model=model)), expected) >= LEAST_DECIBELS


def test_regions_of_anima_are_masked_conditionings(painter):
    meadow, tree = ANIMA.text("a meadow"), ANIMA.text("a tree")
    regions = n.ETN_DefineRegion(
        mask=HOLE, conditioning=tree, regions=n.ETN_BackgroundRegion(conditioning=meadow)
    )
    masked = [
        n.ConditioningSetMask(conditioning=text, mask=mask, strength=1, set_cond_area="default")
        for text, mask in ((meadow, n.InvertMask(mask=HOLE)), (tree, HOLE))
    ]
    drawn = painter.draw(ANIMA.draw(model=n.ETN_AttentionMask(model=ANIMA.model, regions=regions)))
    assert np.array_equal(drawn, painter.draw(ANIMA.draw(positive=combined(*masked))))


def test_a_controlnet_finds_the_marked_holes(session):
    """ComfyUI drew it of a picture that had -1 there."""
    marked = n.InpaintPreprocessor(image=CUTOUT, mask=HOLE)
    expected = pictures.read(krita_cases.FOLDER / "expected/sd1-holes.png")
    assert pictures.psnr(session.draw(krita_cases.repainted(marked)), expected) >= LEAST_DECIBELS


def test_depth_is_that_of_the_command_line(session, folder, run):
    model = folder / "models/geometry_estimation/depth.pth"
    model.parent.mkdir()
    write_torch(model, vision_models.depth_anything(**vision_models.DEPTH))
    (given,) = session.paths(session.run(saved(scaled(SCENE, 80, 64, "nearest-exact"))))
    run(
        "gesso",
        "preprocess",
        given,
        "--preprocessor",
        "depth",
        "--depth-model",
        model,
        "-o",
        folder / "depth.png",
    )
    image = n.RepeatImageBatch(image=scaled(SCENE, 80, 64, "nearest-exact"), amount=2)
    drawn = session.draw(n.DepthAnythingV2Preprocessor(image=image, ckpt_name="depth.pth", resolution=64))
    assert pictures.psnr(drawn, np.concatenate([pictures.read(folder / "depth.png")] * 2)) >= LEAST_DECIBELS


def patched(head=HEAD):
    patch = n.INPAINT_LoadFooocusInpaint(head=head, patch=PATCH)
    return SDXL.draw(model=n.INPAINT_ApplyFooocusInpaint(model=SDXL.model, patch=patch, latent=SDXL.encode()))


def test_what_cannot_run_is_refused_with_the_reason(painter):
    network = n.INPAINT_LoadInpaintModel(model_name=file(MAT))
    alone = n.ETN_BackgroundRegion(conditioning=SDXL.text())
    for images, reason in (
        (n.INPAINT_InpaintWithModel(inpaint_model=network, image=CUTOUT, mask=HOLE, seed=1), "MAT and LaMa"),
        (
            n.ImageUpscaleWithModel(upscale_model=n.UpscaleModelLoader(model_name=file(OMNISR)), image=SCENE),
            "not an ESRGAN",
        ),
        (SDXL.draw(positive=SDXL.text(n.ETN_Translate(text="lang:de Fuchs"))), "'lang:de'"),
        (n.ETN_LoadImageCache(id="1"), "from a server"),
        (n.ETN_ApplyMaskToImage(image=SCENE, mask=HOLE), "67x50, but the mask is 64x48"),
        (n.INPAINT_MaskedBlur(image=SCENE, mask=HOLE, blur=5, falloff=0), "67x50, but the mask is 64x48"),
        (n.ETN_ExtractImageTile(image=LARGE, layout=LAYOUT, index=6), "there are 6 tiles"),
        (n.ETN_MergeImageTile(image=LARGE, layout=LAYOUT, index=0, tile=SCENE), "but its place is"),
        (SDXL.draw(model=n.ETN_AttentionMask(model=SDXL.model, regions=alone)), "two regions"),
        (patched(), "latent_inpaint"),
        (patched(file(MAT)), "beside the patch"),
    ):
        assert reason in painter.ask(saved(images)).error
