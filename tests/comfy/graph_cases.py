"""The graphs that ComfyUI has drawn, for each kit of graph_models.py. After a change, run
tools/make_comfy_expected.py."""

from collections import defaultdict
from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Link:
    """An output of a node. Indexing gives another of the same node."""

    node: dict
    slot: int = 0

    def __getitem__(self, slot):
        return Link(self.node, slot)


class Nodes:
    """n.VAEDecode(samples=..., vae=...) makes a node. "__" in an input's name stands for a dot."""

    def __getattr__(self, name):
        return lambda **inputs: Link(
            {"class_type": name, "inputs": {key.replace("__", "."): v for key, v in inputs.items()}}
        )


n = Nodes()


def graph_of(*outputs):
    """In ComfyUI's API format. A node's id is higher than those of its sources."""
    graph, ids = {}, {}

    def add(link):
        if id(link.node) not in ids:
            inputs = {key: add(v) if isinstance(v, Link) else v for key, v in link.node["inputs"].items()}
            ids[id(link.node)] = str(len(graph) + 1)
            graph[ids[id(link.node)]] = link.node | {"inputs": inputs}
        return [ids[id(link.node)], link.slot]

    for output in outputs:
        add(output)
    return graph


def saved(images, prefix="case"):
    return n.SaveImage(images=images, filename_prefix=prefix)


def file(name):
    return f"{name}.safetensors"


SCENE, CUTOUT, SMALL = (n.LoadImage(image=f"{name}.png") for name in ("scene", "cutout", "small"))
BLOB = CUTOUT[1]
FOX, BLUR = "a (red:1.3) fox in ((deep) snow), [at dusk] \\(film\\)", "blurry"


def empty(width=64, height=48, batch_size=1, kind="EmptyLatentImage"):
    return getattr(n, kind)(width=width, height=height, batch_size=batch_size)


def scaled(image, width, height, method="bilinear", crop="disabled"):
    return n.ImageScale(image=image, upscale_method=method, width=width, height=height, crop=crop)


@dataclass
class Parts:
    """A model, its text encoder and its VAE, with the nodes that most graphs have."""

    model: Link
    clip: Link
    vae: Link
    cfg: float = 3

    def text(self, text=FOX):
        return n.CLIPTextEncode(text=text, clip=self.clip)

    def encode(self, pixels=SCENE):
        return n.VAEEncode(pixels=pixels, vae=self.vae)

    def decode(self, latent):
        return n.VAEDecode(samples=latent, vae=self.vae)

    def settings(self, given):
        usual = {
            "steps": 3,
            "cfg": self.cfg,
            "sampler_name": "euler",
            "scheduler": "simple",
            "model": self.model,
        }
        return usual | {"positive": self.text(), "negative": self.text(BLUR), "latent_image": empty()} | given

    def sample(self, **given):
        return n.KSampler(**self.settings({"seed": 7, "denoise": 1} | given))

    def draw(self, **given):
        return self.decode(self.sample(**given))

    def sample_steps(self, first, end, **given):
        noise = {"add_noise": "disable" if first else "enable", "noise_seed": 11}
        leftover = "enable" if end < given.get("steps", 3) else "disable"
        return n.KSamplerAdvanced(
            **self.settings(noise | given),
            start_at_step=first,
            end_at_step=end,
            return_with_leftover_noise=leftover,
        )

    def sample_custom(self, sigmas, latent=None, guider=None, sampler="euler"):
        guider = guider or n.CFGGuider(
            model=self.model, positive=self.text(), negative=self.text(BLUR), cfg=self.cfg
        )
        return n.SamplerCustomAdvanced(
            noise=n.RandomNoise(noise_seed=5),
            guider=guider,
            sampler=n.KSamplerSelect(sampler_name=sampler),
            sigmas=sigmas,
            latent_image=latent or empty(),
        )

    def with_lora(self, name, strength_model, strength_clip):
        both = n.LoraLoader(
            model=self.model,
            clip=self.clip,
            lora_name=file(name),
            strength_model=strength_model,
            strength_clip=strength_clip,
        )
        return Parts(both, both[1], self.vae, self.cfg)

    def model_with_lora(self, name):
        return n.LoraLoaderModelOnly(model=self.model, lora_name=file(name), strength_model=0.9)


def checkpoint(name):
    loaded = n.CheckpointLoaderSimple(ckpt_name=file(name))
    return Parts(loaded, loaded[1], loaded[2])


def denoiser(name):
    return n.UNETLoader(unet_name=file(name), weight_dtype="default")


def with_qwen(name, kind, vae):
    return Parts(
        denoiser(name), n.CLIPLoader(clip_name=file("qwen"), type=kind), n.VAELoader(vae_name=file(vae))
    )


SD1, SDXL, REFINER, INPAINTING = map(checkpoint, ("sd1", "sdxl", "refiner", "inpainting"))
FLUX1 = Parts(
    denoiser("flux1-kontext"),
    n.DualCLIPLoader(clip_name1=file("t5"), clip_name2=file("clip_l"), type="flux"),
    n.VAELoader(vae_name=file("ae")),
    cfg=1,
)
ANIMA, KLEIN = with_qwen("anima", "stable_diffusion", "qwen_image"), with_qwen("klein", "flux2", "flux2")
Z_IMAGE, KREA2 = with_qwen("z-image", "lumina2", "ae"), with_qwen("krea2", "krea2", "qwen_image")


def area(conditioning, x, width, strength=1.0):
    return n.ConditioningSetArea(
        conditioning=conditioning, x=x, y=0, width=width, height=64, strength=strength
    )


def combined(first, *others):
    return n.ConditioningCombine(conditioning_1=first, conditioning_2=combined(*others)) if others else first


def steered(parts, **given):
    both = n.ControlNetApplyAdvanced(
        **{"positive": parts.text(), "negative": parts.text(BLUR), "image": SCENE, "strength": 0.8}
        | {"start_percent": 0, "end_percent": 1}
        | given,
        control_net=n.ControlNetLoader(control_net_name=file("net")),
    )
    return {"positive": both, "negative": both[1]}


def masked(parts):
    return n.SetLatentNoiseMask(samples=parts.encode(), mask=BLOB)


def referring(parts, conditioning, *pictures, method=None):
    for picture in pictures:
        conditioning = n.ReferenceLatent(conditioning=conditioning, latent=parts.encode(picture))
    if method:
        return n.FluxKontextMultiReferenceLatentMethod(
            conditioning=conditioning, reference_latents_method=method
        )
    return conditioning


def inpainting(parts, noise_mask=True):
    given = n.InpaintModelConditioning(
        positive=parts.text(),
        negative=parts.text(BLUR),
        vae=parts.vae,
        pixels=CUTOUT,
        mask=BLOB,
        noise_mask=noise_mask,
    )
    return {"positive": given, "negative": given[1], "latent_image": given[2]}


def seen(name, picture):
    return n.CLIPVisionEncode(
        clip_vision=n.CLIPVisionLoader(clip_name=file(name)), image=picture, crop="center"
    )


def revised(conditioning, picture, strength, noise):
    return n.unCLIPConditioning(
        conditioning=conditioning,
        clip_vision_output=seen("g", scaled(picture, 224, 224)),
        strength=strength,
        noise_augmentation=noise,
    )


def enlarged(picture):
    large = n.ImageUpscaleWithModel(
        upscale_model=n.UpscaleModelLoader(model_name=file("esrgan")), image=picture
    )
    return n.ImageScaleBy(image=large, upscale_method="bicubic", scale_by=0.5)


# Each kit's pictures, by name. The first four kits have the real widths.
CASES = defaultdict(dict)

CASES["sd1-wide"] = {
    "text": SD1.draw(sampler_name="dpmpp_2m", scheduler="karras", seed=2**64 - 1),
    "picture": SD1.draw(latent_image=SD1.encode(), denoise=0.6, steps=2, scheduler="normal"),
    "mask": SD1.draw(latent_image=masked(SD1), steps=2),
    "controlnet": SD1.draw(**steered(SD1), steps=2),
    "upscale": SD1.draw(
        latent_image=SD1.encode(enlarged(SD1.draw(latent_image=empty(32, 24), steps=1))), steps=1, denoise=0.4
    ),
}
CASES["sdxl-wide"] = {
    "text": SDXL.draw(steps=2, scheduler="sgm_uniform"),
    "two-samplers": SDXL.decode(SDXL.sample_steps(1, 3, latent_image=SDXL.sample_steps(0, 1), cfg=1)),
    "revision": SDXL.draw(
        positive=revised(revised(SDXL.text(), SCENE, 0.8, 0.3), SMALL, 0.6, 0),
        negative=revised(SDXL.text(), CUTOUT, 1, 1),
        latent_image=empty(32, 32),
        steps=1,
    ),
    "lora": SDXL.with_lora("style", 0.8, 0.6).draw(steps=2),
    "areas": SDXL.draw(
        positive=combined(SDXL.text(), area(SDXL.text("a lake"), 32, 64, 1.5)),
        latent_image=empty(96, 32),
        steps=1,
    ),
}
CASES["flux1-wide"] = {
    "text": FLUX1.draw(positive=n.FluxGuidance(conditioning=FLUX1.text("a red fox"), guidance=2.5), steps=2),
    "references": FLUX1.draw(positive=referring(FLUX1, FLUX1.text("a red fox"), SMALL), steps=1),
}
CASES["anima-wide"] = {
    "text": ANIMA.draw(sampler_name="res_multistep"),
    "picture-lora": ANIMA.draw(
        model=ANIMA.model_with_lora("style"), latent_image=ANIMA.encode(), denoise=0.7, steps=2
    ),
}

# ---- Stable Diffusion ----

LONG = "one two three, " * 18 + "(a short stretch of five:1.2) " + "four five six, " * 20 + "(end:0.7)"
TINY = empty(32, 32)
WIDE = empty(128, 64)

# Those that draw no noise, or draw it as ComfyUI does on the CPU.
SAMPLERS = """euler_cfg_pp euler_ancestral euler_ancestral_cfg_pp heun heunpp2 dpm_2 dpm_2_ancestral lms
    dpmpp_2s_ancestral lcm ipndm deis res_multistep res_multistep_ancestral gradient_estimation er_sde
    ddim ddpm uni_pc uni_pc_bh2""".split()  # noqa: SIM905
SCHEDULERS = """simple sgm_uniform karras exponential ddim_uniform beta normal linear_quadratic
    kl_optimal""".split()  # noqa: SIM905


def batch_of(pictures):
    return n.BatchImagesNode(**{f"images__image{i}": picture for i, picture in enumerate(pictures)})


def side_by_side(pictures):
    """One file is smaller than many."""
    first, *others = pictures
    for other in others:
        first = n.ImageStitch(
            image1=first,
            image2=other,
            direction="right",
            match_image_size=False,
            spacing_width=0,
            spacing_color="black",
        )
    return first


def latent_scaled(method):
    return n.LatentUpscaleBy(samples=SD1.encode(SMALL), upscale_method=method, scale_by=1.7)


CASES["sd1"] = {
    "long-prompt": SD1.draw(positive=SD1.text(LONG), latent_image=TINY),
    "odd-brackets": SD1.draw(
        positive=SD1.text("a) (b:c) ((d:0.5) e (f: 1.4 ) (g"), negative=SD1.text(""), latent_image=TINY
    ),
    "embedding": SD1.draw(
        positive=SD1.text("moss (embedding:styles/moss:1.2), embedding:absent fox"), latent_image=TINY
    ),
    "clip-skip": SD1.draw(
        positive=n.CLIPTextEncode(text=FOX, clip=n.CLIPSetLastLayer(clip=SD1.clip, stop_at_clip_layer=-2)),
        latent_image=TINY,
    ),
    "concat-average-zero": SD1.draw(
        positive=n.ConditioningAverage(
            conditioning_to=n.ConditioningConcat(
                conditioning_to=SD1.text(), conditioning_from=SD1.text("a lake")
            ),
            conditioning_from=SD1.text("a hill"),
            conditioning_to_strength=0.6,
        ),
        negative=n.ConditioningZeroOut(conditioning=SD1.text()),
        latent_image=TINY,
    ),
    "batch": SD1.draw(latent_image=empty(24, 16, 3), sampler_name="euler_ancestral"),
    "from-batch": SD1.draw(latent_image=n.LatentFromBatch(samples=empty(32, 32, 4), batch_index=2, length=1)),
    "repeated-and-masked": SD1.draw(
        latent_image=n.RepeatLatentBatch(samples=masked(SD1), amount=2), denoise=0.8
    ),
    "areas": SD1.draw(
        positive=combined(
            area(SD1.text(), 0, 80),
            n.ConditioningSetAreaPercentage(
                conditioning=SD1.text("a lake"), x=0.5, y=0.25, width=0.4, height=0.75, strength=2
            ),
        ),
        latent_image=WIDE,
    ),
    "conditioning-masks": SD1.draw(
        positive=combined(
            n.ConditioningSetAreaStrength(conditioning=SD1.text(), strength=0.4),
            n.ConditioningSetMask(
                conditioning=SD1.text("a lake"), mask=BLOB, strength=1.5, set_cond_area="mask bounds"
            ),
            n.ConditioningSetMask(
                conditioning=SD1.text("a hill"),
                mask=n.InvertMask(mask=BLOB),
                strength=1,
                set_cond_area="default",
            ),
        ),
        latent_image=WIDE,
    ),
    "time-ranges": SD1.draw(
        positive=combined(
            n.ConditioningSetTimestepRange(conditioning=SD1.text(), start=0, end=0.4),
            n.ConditioningSetTimestepRange(conditioning=SD1.text("a lake"), start=0.4, end=1),
        ),
        steps=4,
        latent_image=TINY,
    ),
    "controls": SD1.draw(
        **steered(SD1, **steered(SD1, end_percent=0.5), image=SMALL, start_percent=0.2), steps=4
    ),
    "old-control": SD1.draw(
        positive=n.ControlNetApply(
            conditioning=SD1.text(),
            control_net=n.ControlNetLoader(control_net_name=file("net")),
            image=SCENE,
            strength=1,
        )
    ),
    "differential": SD1.draw(
        model=n.DifferentialDiffusion(model=SD1.model, strength=0.8), latent_image=masked(SD1), steps=4
    ),
    "encode-for-inpaint": SD1.draw(
        latent_image=n.VAEEncodeForInpaint(pixels=SCENE, vae=SD1.vae, mask=BLOB, grow_mask_by=6)
    ),
    "inpainting-model": INPAINTING.draw(**inpainting(INPAINTING)),
    "inpainting-model-by-latent": INPAINTING.draw(
        latent_image=n.VAEEncodeForInpaint(pixels=SCENE, vae=INPAINTING.vae, mask=BLOB, grow_mask_by=7)
    ),
    "inpainting-model-alone": INPAINTING.draw(latent_image=TINY),
    "v-prediction": SD1.draw(
        model=n.ModelSamplingDiscrete(model=SD1.model, sampling="v_prediction", zsnr=True), latent_image=TINY
    ),
    "latent-sizes": side_by_side(
        [
            SD1.decode(latent_scaled(method))
            for method in ("nearest-exact", "bilinear", "area", "bicubic", "bislerp")
        ]
        + [
            SD1.decode(
                n.LatentUpscale(
                    samples=SD1.encode(), upscale_method="bilinear", width=64, height=64, crop="center"
                )
            )
        ]
    ),
    "nothing-to-denoise": SD1.draw(latent_image=SD1.encode(SMALL), denoise=0),
    "estimate": SD1.decode(
        SD1.sample_custom(
            n.SplitSigmas(sigmas=n.KarrasScheduler(steps=5, sigma_max=10, sigma_min=0.1, rho=5), step=2), TINY
        )[1]
    ),
    "samplers": batch_of(
        SD1.draw(sampler_name=name, steps=4, cfg=1.5, latent_image=empty(16, 16)) for name in SAMPLERS
    ),
    "schedulers": batch_of(
        SD1.draw(scheduler=name, steps=3, cfg=1, denoise=0.7, latent_image=SD1.encode(SMALL))
        for name in SCHEDULERS
    ),
    "sigma-nodes": batch_of(
        SD1.decode(SD1.sample_custom(sigmas, empty(16, 16)))
        for sigmas in (
            n.SDTurboScheduler(model=SD1.model, steps=2, denoise=0.8),
            n.AlignYourStepsScheduler(model_type="SDXL", steps=4, denoise=0.8),
            n.GITSScheduler(coeff=1.2, steps=3, denoise=1),
            n.ManualSigmas(sigmas="[9.5, 3 1.25,0]"),
            n.SplitSigmasDenoise(
                sigmas=n.ExponentialScheduler(steps=5, sigma_max=12, sigma_min=0.2), denoise=0.5
            )[1],
        )
    ),
}


def sized_text(text_g, text_l):
    sizes = {
        "width": 900,
        "height": 700,
        "crop_w": 10,
        "crop_h": 30,
        "target_width": 1100,
        "target_height": 500,
    }
    return n.CLIPTextEncodeSDXL(clip=SDXL.clip, **sizes, text_g=text_g, text_l=text_l)


CASES["sdxl"] = {
    "empty-negative": SDXL.draw(negative=SDXL.text(""), latent_image=TINY),
    "sizes-and-two-texts": SDXL.draw(positive=sized_text(FOX, LONG), latent_image=TINY),
    "concat": SDXL.draw(
        positive=n.ConditioningConcat(conditioning_to=SDXL.text(), conditioning_from=SDXL.text("a lake")),
        latent_image=TINY,
    ),
    "lora-on-one-side": SDXL.draw(
        positive=SDXL.with_lora("style", 0, 1).text(), model=SDXL.model_with_lora("style"), latent_image=TINY
    ),
    "refiner": REFINER.decode(
        REFINER.sample_steps(
            2,
            3,
            latent_image=SDXL.sample_steps(0, 2, latent_image=TINY),
            positive=n.CLIPTextEncodeSDXLRefiner(
                ascore=7, width=800, height=600, text=FOX, clip=REFINER.clip
            ),
        )
    ),
    "custom": SDXL.decode(
        n.SamplerCustom(
            model=SDXL.model,
            add_noise=True,
            noise_seed=3,
            cfg=2,
            positive=SDXL.text(),
            negative=SDXL.text(BLUR),
            sampler=n.KSamplerSelect(sampler_name="euler_ancestral"),
            sigmas=n.SDTurboScheduler(model=SDXL.model, steps=2, denoise=1),
            latent_image=TINY,
        )
    ),
}

# ---- Flows ----

SHIFTED = n.ModelSamplingFlux(model=FLUX1.model, max_shift=1.15, base_shift=0.5, width=1344, height=768)
ODD = scaled(SCENE, 40, 24)

CASES["flux1"] = {
    "weights-and-cfg": FLUX1.draw(
        cfg=2, negative=n.FluxGuidance(conditioning=FLUX1.text(BLUR), guidance=1.5), latent_image=TINY
    ),
    "two-texts": FLUX1.draw(
        positive=n.CLIPTextEncodeFlux(clip=FLUX1.clip, clip_l="a lake", t5xxl=FOX, guidance=4),
        latent_image=TINY,
    ),
    "schnell": FLUX1.draw(model=denoiser("schnell"), latent_image=empty(32, 32, kind="EmptySD3LatentImage")),
    "odd-sides": FLUX1.draw(
        positive=referring(FLUX1, FLUX1.text(), SMALL), latent_image=FLUX1.encode(ODD), denoise=0.8
    ),
    "reference-methods": batch_of(
        FLUX1.draw(
            positive=referring(FLUX1, FLUX1.text(), CUTOUT, SCENE, method=method), latent_image=TINY, steps=2
        )
        for method in ("offset", "index", "uxo/uno")
    ),
    "lora-of-text-layer": FLUX1.draw(model=FLUX1.model_with_lora("text"), latent_image=TINY),
    "two-samplers": FLUX1.decode(
        FLUX1.sample_steps(2, 3, latent_image=FLUX1.sample_steps(0, 2, latent_image=TINY))
    ),
    "in-parts": FLUX1.decode(
        FLUX1.sample_custom(
            n.BasicScheduler(model=SHIFTED, scheduler="beta", steps=3, denoise=0.9),
            FLUX1.encode(),
            n.BasicGuider(model=SHIFTED, conditioning=FLUX1.text()),
        )
    ),
    "fill-alone": FLUX1.draw(model=denoiser("fill"), latent_image=TINY),
    "redux": FLUX1.draw(
        positive=n.StyleModelApply(
            conditioning=FLUX1.text(),
            style_model=n.StyleModelLoader(style_model_name=file("redux")),
            clip_vision_output=seen("siglip", scaled(SCENE, 384, 384)),
            strength=0.7,
            strength_type="multiply",
        ),
        latent_image=TINY,
    ),
    "fill": FLUX1.draw(model=denoiser("fill"), **inpainting(FLUX1, noise_mask=False)),
    "schedulers": batch_of(
        FLUX1.draw(scheduler=name, steps=3, latent_image=empty(16, 16)) for name in SCHEDULERS
    ),
    "samplers": batch_of(
        FLUX1.draw(sampler_name=name, steps=4, latent_image=empty(16, 16))
        for name in ("euler_ancestral", "dpmpp_2m", "dpmpp_2s_ancestral", "er_sde", "lcm", "uni_pc")
    ),
}

KLEIN_SIGMAS = n.Flux2Scheduler(steps=3, width=1024, height=768)
KLEIN_EDIT = n.CFGGuider(
    model=KLEIN.model,
    positive=referring(KLEIN, KLEIN.text(), SCENE, SMALL),
    negative=referring(KLEIN, n.ConditioningZeroOut(conditioning=KLEIN.text()), SCENE),
    cfg=2,
)

CASES["klein"] = {
    "text": KLEIN.decode(KLEIN.sample_custom(KLEIN_SIGMAS, empty(kind="EmptyFlux2LatentImage"))),
    "refitted-latent": KLEIN.draw(),
    "references": KLEIN.decode(
        KLEIN.sample_custom(KLEIN_SIGMAS, empty(kind="EmptyFlux2LatentImage"), KLEIN_EDIT)
    ),
    "soft-mask": KLEIN.draw(
        model=n.DifferentialDiffusion(model=KLEIN.model), latent_image=masked(KLEIN), cfg=1
    ),
}
CASES["z-image"] = {
    "text": Z_IMAGE.draw(sampler_name="res_multistep"),
    "shifted-and-zeroed": Z_IMAGE.draw(
        model=n.ModelSamplingAuraFlow(model=Z_IMAGE.model, shift=5),
        negative=n.ConditioningZeroOut(conditioning=Z_IMAGE.text()),
        scheduler="normal",
        latent_image=TINY,
    ),
}
KREA2_EDIT = n.TextEncodeQwenImageEditPlus(
    clip=KREA2.clip, prompt="in snow", image1=scaled(SCENE, 384, 384, "nearest-exact")
)
LLLITE, LLLITE_INPAINT = (n.ModelPatchLoader(name=file(name)) for name in ("lllite", "lllite-inpaint"))
RANGE = {"strength": 0.8, "start_percent": 0, "end_percent": 0.5}
CASES["anima"] = {
    "zeroed": ANIMA.draw(negative=n.ConditioningZeroOut(conditioning=ANIMA.text()), latent_image=TINY),
    "lllite": ANIMA.draw(
        model=n.AnimaLLLiteApply(model=ANIMA.model, model_patch=LLLITE, image=SCENE, **RANGE)
    ),
    "lllite-inpaint": ANIMA.draw(
        model=n.AnimaLLLiteApply(
            model=ANIMA.model, model_patch=LLLITE_INPAINT, image=CUTOUT, mask=BLOB, **RANGE
        )
    ),
}
CASES["krea2"] = {
    "text": KREA2.draw(),
    "style-reference": KREA2.draw(
        positive=referring(KREA2, KREA2_EDIT, SCENE, method="index_timestep_zero"), cfg=1
    ),
}

# ---- Pictures and masks alone ----

FILTERS = ("nearest-exact", "bilinear", "area", "bicubic", "lanczos")


def shown(mask):
    return n.MaskToImage(mask=mask)


def resized(given, kind, **inputs):
    return n.ResizeImageMaskNode(
        input=given,
        resize_type=kind,
        scale_method="bicubic",
        **{f"resize_type__{key}": v for key, v in inputs.items()},
    )


def stitched(direction, match, colour):
    return n.ImageStitch(
        image1=SMALL,
        image2=SCENE,
        direction=direction,
        match_image_size=match,
        spacing_width=4,
        spacing_color=colour,
    )


PADDED = n.ImagePadForOutpaint(image=SCENE, left=8, top=0, right=16, bottom=8, feathering=12)
SPECKS = n.ThresholdMask(mask=n.ImageToMask(image=SCENE, channel="green"), value=0.9)
SIZE = n.GetImageSize(image=SMALL)
SELECTED = n.ResolutionSelector(aspect_ratio="21:9 (Ultrawide)", megapixels=0.1, multiple=12)

CASES["pictures"] = {
    "shrink": side_by_side(scaled(SCENE, 25, 22, method, "center") for method in FILTERS),
    "enlarge": side_by_side(scaled(SMALL, 0, 21, method) for method in FILTERS),
    "areas": side_by_side(
        [
            n.ImageScaleToTotalPixels(
                image=n.EmptyImage(width=67, height=50, batch_size=1, color=0x3080C1),
                upscale_method="area",
                megapixels=0.01,
                resolution_steps=8,
            ),
            n.ImageScaleToMaxDimension(image=SCENE, upscale_method="bilinear", largest_size=30),
            n.EmptyImage(width=SIZE[1], height=SIZE[0], batch_size=SIZE[2], color=0xFF0000),
        ]
    ),
    "selected-size": n.EmptyImage(width=SELECTED, height=SELECTED[1], batch_size=1, color=0),
    "kontext": n.ImageScaleBy(
        image=n.FluxKontextImageScale(image=SCENE), upscale_method="area", scale_by=0.04
    ),
    "resize-types": side_by_side(
        [
            resized(SCENE, "scale dimensions", width=20, height=30, crop="center"),
            resized(SCENE, "scale by multiplier", multiplier=0.3),
            resized(SCENE, "scale longer dimension", longer_size=21),
            resized(SCENE, "scale shorter dimension", shorter_size=21),
            resized(SCENE, "scale width", width=13),
            resized(SCENE, "scale height", height=13),
            resized(SCENE, "scale to multiple", multiple=12),
            shown(resized(BLOB, "match size", match=SMALL, crop="disabled")),
        ]
    ),
    "stitch": side_by_side(
        [stitched("left", True, "red"), stitched("down", False, "white"), stitched("up", True, "blue")]
    ),
    "crop-invert-paste": n.ImageCompositeMasked(
        destination=SCENE,
        source=n.ImageInvert(image=n.ImageCrop(image=CUTOUT, width=100, height=30, x=20, y=9)),
        x=30,
        y=25,
        resize_source=False,
        mask=BLOB,
    ),
    "pad": side_by_side([PADDED, shown(PADDED[1])]),
    "alpha": n.JoinImageWithAlpha(
        image=SCENE, alpha=n.SplitImageWithAlpha(image=n.JoinImageWithAlpha(image=CUTOUT, alpha=BLOB))[1]
    ),
    "batches": n.ImageFromBatch(
        image=n.RepeatImageBatch(image=n.ImageBatch(image1=SMALL, image2=SCENE), amount=2),
        batch_index=-3,
        length=9,
    ),
    "grow": batch_of(
        shown(n.GrowMask(mask=mask, expand=expand, tapered_corners=tapered))
        for mask, expand in ((SPECKS, 1), (SPECKS, 13), (BLOB, -6))
        for tapered in (False, True)
    ),
    "mask-operations": batch_of(
        shown(
            n.MaskComposite(
                destination=BLOB,
                source=n.CropMask(
                    mask=n.LoadImageMask(image="scene.png", channel="red"), x=5, y=3, width=40, height=99
                ),
                x=30,
                y=8,
                operation=name,
            )
        )
        for name in ("multiply", "add", "subtract", "and", "or", "xor")
    ),
    "feather": shown(
        n.FeatherMask(mask=n.SolidMask(value=0.9, width=40, height=30), left=5, top=0, right=50, bottom=9)
    ),
    "no-alpha": shown(n.InvertMask(mask=SCENE[1])),
    "canny": n.Canny(image=SCENE, low_threshold=0.2, high_threshold=0.6),
    "painter": n.Painter(mask="cutout.png", width=64, height=64, bg_color="#20c040"),
}
