"""Steered jobs for the tiny models.

tools/make_control_expected.py makes expected/NAME.png, and for MAKERS_CASES make_control_makers_expected.py.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from containers import write_safetensors
from control_models import QWEN_IMAGE, family_of, lora
from edits import box_mask, scene
from PIL import Image, ImageOps

EXPECTED = Path(__file__).parent / "expected"
SEED, GUIDANCE, T5_ROWS = 7, 3.5, 256
HIRES_STEPS, HIRES_STRENGTH = 3, 0.7
PROMPT, NEGATIVE = "a lovely cat's portrait", "blurry"
LONG = "a red fox asleep in deep snow under an old pine " * 8 + "at dusk"  # two chunks, to the negative's one

BOX = (11, 5, 43, 27)  # its edges cut through latent cells
GREYS = (0, 60, 150, 210, 240, 255)  # each is far from the level at which any step releases cells


@dataclass(frozen=True)
class Border:
    """The pixels that outpainting adds."""

    left: int = 0
    right: int = 0
    top: int = 0
    bottom: int = 0

    def inside(self, size):
        return self.left, self.top, size[0] - self.right, size[1] - self.bottom

    def __str__(self):
        return ",".join(f"{side}={pixels}" for side, pixels in vars(self).items() if pixels)


def mask_picture(kind, size):
    """`kind` is a white box or Border, "ramp", or "bands" of GREYS whose edges cut through latent cells."""
    if isinstance(kind, Border):
        return ImageOps.invert(box_mask(*size, kind.inside(size)))
    if isinstance(kind, tuple):
        return box_mask(*size, kind)
    y, x = np.mgrid[: size[1], : size[0]]
    if kind == "ramp":
        levels = np.clip(400 * x / size[0] + 200 * y / size[1] - 170, 0, 255)
    else:
        levels = np.array(GREYS)[x * len(GREYS) // size[0]] * (y > 18)
    return Image.fromarray(levels.astype(np.uint8))


def flags_of(values):
    return [word for flag, value in values.items() if value is not None for word in (flag, value)]


@dataclass(frozen=True)
class Control:
    """A ControlNet, or what is given as one. `file` is one of control_models.FILES."""

    file: str
    strength: float = 1
    start: float = 0
    end: float = 1
    type: str | None = None
    mask: tuple | str | None = None
    seed: int = 1  # of its picture

    def picture(self, size):
        return None if self.type == "repaint" else scene(*size, self.seed)

    def flags(self, path_of, save, size):
        return flags_of(
            {
                "--control-net": path_of(self.file),
                "--control-image": save(self.picture(size)),
                "--control-strength": self.strength,
                "--control-start": self.start,
                "--control-end": self.end,
                "--control-type": self.type,
                "--control-mask": save(mask_picture(self.mask, size)) if self.mask else "none",
            }
        )


@dataclass(frozen=True)
class ImagePrompt:
    """An IP-Adapter, or Redux."""

    file: str
    strength: float = 1
    start: float = 0
    end: float = 1
    mask: tuple | str | None = None
    size: tuple = (90, 61)  # of its picture

    def picture(self):
        return scene(*self.size, 3)

    def flags(self, path_of, save, size):
        return flags_of(
            {
                "--ip-adapter": path_of(self.file),
                "--ip-adapter-image": save(self.picture()),
                "--ip-adapter-strength": self.strength,
                "--ip-adapter-start": self.start,
                "--ip-adapter-end": self.end,
                "--ip-adapter-mask": save(mask_picture(self.mask, size)) if self.mask else "none",
            }
        )


@dataclass(frozen=True)
class Region:
    where: tuple | str  # as for mask_picture
    prompt: str
    weight: float = 1

    def flags(self, _path_of, save, size):
        if isinstance(self.where, tuple):
            left, top, right, bottom = self.where
            where = f"{left},{top},{right - left},{bottom - top}"
        else:
            where = save(mask_picture(self.where, size))
        return ["--region", where, "--region-prompt", self.prompt, "--region-weight", self.weight]


@dataclass(frozen=True)
class Case:
    model: str
    steering: tuple = ()  # of Control, ImagePrompt and Region
    cfg_scale: float = 3
    size: tuple = (64, 32)
    steps: int = 2
    prompt: str = PROMPT
    lora: bool = False
    vision: str = "clip"  # for its image prompts
    strength: float | None = None  # with an init picture
    mask: tuple | str | Border | None = None
    differential: bool = False
    hires: tuple | None = None  # the size of a second pass, from the enlarged latent
    tile: tuple | None = None  # the side and the overlap

    @property
    def family(self):
        return family_of(self.model)

    def each(self, kind):
        return [item for item in self.steering if isinstance(item, kind)]

    def given_picture(self):
        """The init picture before any outpainting."""
        picture = scene(*self.size)
        return picture.crop(self.mask.inside(self.size)) if isinstance(self.mask, Border) else picture

    def init_picture(self):
        b = self.mask if isinstance(self.mask, Border) else Border()
        return Image.fromarray(
            np.pad(self.given_picture(), ((b.top, b.bottom), (b.left, b.right), (0, 0)), "edge")
        )

    def hint_picture(self):
        """For a model that takes one itself."""
        return scene(*self.size, 1) if self.model == "flux1-canny" else None

    def unsteered(self):
        mask = None if isinstance(self.mask, Border) else self.mask
        return replace(self, model=self.family, steering=(), differential=False, tile=None, mask=mask)

    def flags(self, path_of, folder):
        """All but the model's. `path_of` gives a control's file. The pictures are written into `folder`."""
        saved = []

        def save(picture):
            if picture is None:
                return None
            saved.append(folder / f"input{len(saved)}.png")
            picture.save(saved[-1], compress_level=0)
            return saved[-1]

        scheduler = {"z-image": "simple", "flux1": "flux", QWEN_IMAGE: "flux"}.get(self.family, "discrete")
        flags = [
            *(
                "-p",
                self.prompt + "<lora:style:1>" * self.lora,
                "-n",
                NEGATIVE,
                "--cfg-scale",
                self.cfg_scale,
                "--steps",
                self.steps,
            ),
            *("-W", self.size[0], "-H", self.size[1], "--rng", "cpu", "-s", SEED),
            *("--sampling-method", "euler", "--scheduler", scheduler, "--strength-rule", "whole_steps"),
        ]
        if self.family == "flux1":
            flags += ["--guidance", GUIDANCE, "--extra-sample-args", f"t5_padding={T5_ROWS}"]
        if self.lora:
            write_safetensors(folder / "style.safetensors", lora(self.family))
            flags += ["--lora-model-dir", folder]
        if self.strength:
            flags += ["-i", save(self.given_picture()), "--strength", self.strength]
        if isinstance(self.mask, Border):
            flags += ["--outpaint", self.mask, "--mask-blur", 0]
        elif self.mask:
            flags += ["--mask", save(mask_picture(self.mask, self.size)), "--mask-blur", 0]
        if self.differential:
            flags += ["--differential"]
        if self.hires:
            flags += ["--hires", "--hires-width", self.hires[0], "--hires-height", self.hires[1]]
            flags += ["--hires-upscaler", "Latent", "--hires-steps", HIRES_STEPS]
            flags += ["--hires-denoising-strength", HIRES_STRENGTH]
        if self.tile:
            flags += ["--tile", self.tile[0], "--tile-overlap", self.tile[1]]
        if self.each(ImagePrompt):
            flags += ["--clip-vision", path_of(self.vision)]
        flags += flags_of({"--control-image": save(self.hint_picture())})
        return flags + [word for item in self.steering for word in item.flags(path_of, save, self.size)]


FLOW = {"size": (48, 32), "cfg_scale": 1}
ODD = (72, 40)  # the latent's sides are 9, 5, 3, 2 and 5, 3, 2, 1
EVEN = (128, 64)  # every level of a UNet halves it
MASKED = {"strength": 1, "mask": BOX}
GREY = {"strength": 1, "mask": "bands", "differential": True, "steps": 4}
REGIONS = (Region(BOX, "an ink drawing of a boat", 2), Region("ramp", "deep snow", 0.7))

CASES = {
    "net-sd1": Case("sd1", (Control("sd1-net", 0.8),)),
    "net-sd1-odd": Case("sd1", (Control("sd1-net"),), cfg_scale=1, size=ODD),
    "net-sd1-window": Case("sd1", (Control("sd1-net", start=0.25, end=0.8),), steps=4),
    # Six steps of the ten run.
    "net-sd1-init": Case("sd1", (Control("sd1-net", start=0.1, end=0.5),), 1, steps=10, strength=0.55),
    "net-sd1-mask": Case("sd1", (Control("sd1-net", mask="ramp"),), size=EVEN),
    "net-sd1-repaint": Case("sd1", (Control("sd1-net", type="repaint"),), **MASKED),
    "net-sd1-hires": Case("sd1", (Control("sd1-net", end=0.7),), steps=4, hires=(96, 48)),
    "net-sd1-two": Case(
        "sd1", (Control("sd1-net", 0.6, end=0.5), Control("sd1-other-net", 0.9, start=0.2, seed=2)), steps=4
    ),
    "net-sdxl": Case("sdxl", (Control("sdxl-net", 1.2),), size=ODD),
    "net-sdxl-twice": Case("sdxl", (Control("sdxl-net", 0.5), Control("sdxl-net", mask=BOX, seed=2)), 1),
    "union": Case("sdxl", (Control("sdxl-union", 0.8, type="depth"),)),
    **{
        f"promax-{name}": Case("sdxl", (Control("sdxl-promax", type=name),), 1, size=(32, 24))
        for name in ("pose", "depth", "scribble", "canny", "normal", "segments", "tile")
    },
    "promax-repaint": Case("sdxl", (Control("sdxl-promax", type="repaint"),), **MASKED),
    "control-lora-sd1": Case("sd1", (Control("sd1-control-lora"),)),
    "control-lora-sdxl": Case("sdxl", (Control("sdxl-control-lora", 0.7),), 1),
    "nets-beside-a-lora": Case(
        "sd1", (Control("sd1-net", 0.6), Control("sd1-control-lora", seed=2)), lora=True
    ),
    "net-flux1": Case("flux1", (Control("flux1-net", 0.7),), size=(48, 32)),
    "net-flux1-singles": Case("flux1", (Control("flux1-net-singles", mask="ramp"),), **FLOW),
    **{
        f"union-flux1-{name}": Case("flux1", (Control("flux1-union", type=name),), **FLOW)
        for name in ("canny", "tile", "depth", "pose")
    },
    "net-flux1-two": Case(
        "flux1", (Control("flux1-net", end=0.5), Control("flux1-net-singles", 0.6, seed=2)), **FLOW
    ),
    "fun-1": Case("z-image", (Control("fun-1", 0.75),), size=(48, 32)),
    "fun-2.1": Case("z-image", (Control("fun-2.1", 0.75),), size=(48, 32)),
    "fun-2.1-window": Case("z-image", (Control("fun-2.1", end=0.5),), 1, size=EVEN),  # no rows of padding
    "fun-2.1-mask": Case("z-image", (Control("fun-2.1", mask="ramp"),), **FLOW),
    "fun-2.1-inpaint": Case("z-image", (Control("fun-2.1"),), **FLOW, **MASKED),
    "ip-sd1": Case("sd1", (ImagePrompt("sd1-ip", 0.8),)),
    "ip-sd1-plus": Case("sd1", (ImagePrompt("sd1-ip-plus", size=(250, 333)),), size=ODD),
    "ip-sd1-window": Case("sd1", (ImagePrompt("sd1-ip", 1.5, start=0.25, end=0.5),), steps=4),
    "ip-sd1-mask": Case("sd1", (ImagePrompt("sd1-ip", mask="ramp"),), size=EVEN),
    "ip-sd1-two": Case("sd1", (ImagePrompt("sd1-ip", 0.5), ImagePrompt("sd1-ip-plus", 0.7, size=(40, 40)))),
    "ip-sd1-clip-b": Case("sd1", (ImagePrompt("sd1-ip"),), 1, vision="clip-b"),
    "ip-sd1-clip-h": Case("sd1", (ImagePrompt("sd1-ip"),), 1, vision="clip-h"),
    "ip-sdxl": Case("sdxl", (ImagePrompt("sdxl-ip"),), 1),
    "ip-sdxl-plus": Case("sdxl", (ImagePrompt("sdxl-ip-plus", 0.6),)),
    "ip-and-net-sdxl": Case("sdxl", (Control("sdxl-net", 0.7), ImagePrompt("sdxl-ip-plus", 0.6))),
    "ip-and-net-long": Case("sd1", (Control("sd1-net"), ImagePrompt("sd1-ip-plus")), prompt=LONG),
    "redux": Case("flux1", (ImagePrompt("redux", 0.6),), size=(48, 32), vision="siglip"),
    "inpaint-sd1": Case("sd1-inpaint", **MASKED),
    "inpaint-sd1-whole": Case("sd1-inpaint", cfg_scale=1, size=ODD),
    "inpaint-sd1-net": Case("sd1-inpaint", (Control("sd1-net"),), **MASKED),
    "inpaint-sdxl": Case("sdxl-inpaint", steps=4, strength=0.6, mask="ramp"),
    "fill": Case("flux1-fill", **FLOW, **MASKED),
    "fill-whole": Case("flux1-fill", **FLOW),
    "canny-flux1": Case("flux1-canny", size=(48, 32)),
    "differential-sd1": Case("sd1", size=(96, 48), **GREY),
    "differential-z-image": Case("z-image", cfg_scale=1, size=(96, 48), **GREY),
    "regions-sd1": Case("sd1", REGIONS),
    "regions-sdxl-steered": Case("sdxl", (*REGIONS, Control("sdxl-net"), ImagePrompt("sdxl-ip"))),
    "regions-z-image": Case("z-image", REGIONS, size=(48, 32)),
    "regions-flux1": Case("flux1", REGIONS, **FLOW),
    "tiles-sd1": Case("sd1", (Control("sd1-net"), REGIONS[0]), 1, size=(104, 56), tile=(48, 16)),
    "tiles-inpaint": Case("sd1-inpaint", tile=(40, 8), **MASKED),
    "tiles-sdxl": Case("sdxl", (Control("sdxl-net"), ImagePrompt("sdxl-ip")), tile=(40, 8)),
    "tiles-flux1": Case("flux1", (Control("flux1-net"),), **FLOW, tile=(32, 16)),
    "tiles-z-image": Case("z-image", (Control("fun-2.1"),), size=(112, 64), tile=(48, 16)),
    "tiles-vae": Case("sd1-inpaint", (Control("sd1-net"),), 1, size=(104, 136), tile=(24, 0), **MASKED),
    "outpaint-sd1": Case("sd1", cfg_scale=1, size=(96, 48), strength=1, mask=Border(16, 29, bottom=11)),
    "outpaint-inpaint-sd1": Case("sd1-inpaint", strength=1, mask=Border(left=21, top=8)),
    "outpaint-promax": Case(
        "sdxl", (Control("sdxl-promax", type="repaint"),), 1, strength=1, mask=Border(9, 9, 5, 5)
    ),
    "outpaint-fill": Case("flux1-fill", **FLOW, strength=1, mask=Border(right=19)),
}

QWEN = {"size": (96, 64), "cfg_scale": 1}
FOOOCUS = Control("fooocus", type="repaint")

MAKERS_CASES = {
    "lllite-sdxl": Case("sdxl", (Control("sdxl-lllite", 0.8),), size=(96, 64)),
    "lllite-sdxl-odd": Case("sdxl", (Control("sdxl-lllite", end=0.5),), 1, size=ODD),
    "lllite-sdxl-two": Case(
        "sdxl",
        (Control("sdxl-lllite", mask="ramp"), Control("sdxl-lllite", 0.5, seed=2)),
        size=(96, 64),
        lora=True,
    ),
    "lllite-anima": Case("anima", (Control("anima-lllite", 0.8),), size=(64, 48)),
    "lllite-anima-odd": Case("anima", (Control("anima-lllite", end=0.5, mask="ramp"),), 1, size=ODD),
    "lllite-anima-pyramid": Case("anima", (Control("anima-lllite-pyramid"),), 1, size=(96, 48)),
    "lllite-anima-inpaint": Case("anima", (Control("anima-lllite-inpaint", type="repaint"),), 1, **MASKED),
    "lllite-anima-hidden": Case("anima", (Control("anima-lllite-hidden", type="repaint"),), 1, **MASKED),
    "fun-qwen": Case(QWEN_IMAGE, (Control("qwen-fun", 0.75),), size=(96, 64)),
    "fun-qwen-window": Case(QWEN_IMAGE, (Control("qwen-fun-dense", end=0.5, mask="ramp"),), **QWEN),
    "fun-qwen-inpaint": Case(QWEN_IMAGE, (Control("qwen-fun"),), **QWEN, **MASKED),
    "fooocus": Case("sdxl", (FOOOCUS,), **MASKED),
    "fooocus-window": Case("sdxl", (replace(FOOOCUS, strength=0.6, end=0.5),), 1, size=ODD, **MASKED),
    "fooocus-beside-others": Case(
        "sdxl", (Control("sdxl-net", 0.5, type="tile"), FOOOCUS), 1, lora=True, **MASKED
    ),
}
CASES |= MAKERS_CASES
