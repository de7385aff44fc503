"""Makes tests/control/expected: what diffusers' networks draw, in f32, of control_cases.py.

    python tools/make_control_expected.py [CASE ...]

It needs what make_family_expected.py does. No pipeline takes all these controls at once, so the loop over the
steps is here. For the cases in PIPELINES it is held to diffusers' whole pipelines, whose pictures are kept.

It departs from diffusers in these ways:
- Z-Image Fun 2.1 also adds its refiner's outputs in the main transformer's noise refiner, as its makers do
  (VideoX-Fun, z_image_transformer2d_control.py). diffusers adds them only in the control's copy of it.
- A FLUX.1 ControlNet runs for each side of CFG, where diffusers reuses the positive side's answer.
- A control's mask is averaged over the pixels of each position, and a latent is the encoder's mean.
- A mask blends each estimate with the init picture's latent, as in A1111, for inpainting models too.
- Differential diffusion and control-lora follow ComfyUI. But black cells are never freed, as they are there
  in a step at timestep 0.
- Tiles follow MultiDiffusion, on Gesso's grid. The VAE and a ControlNet's embedding of its picture are
  blended likewise, from tiles of twice the side. FLUX.1's schedule is that for the size of a tile.
- Outpainting is inpainting of numpy's padding.
"""

import functools
import itertools
import math
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import diffusers
import make_family_expected as families
import numpy as np
import torch
import torch.nn.functional as F
import transformers
from diffusers.image_processor import IPAdapterMaskProcessor, VaeImageProcessor
from diffusers.loaders import single_file_utils as converters
from make_edit_expected import LANCZOS, steps_at
from make_expected import Arrays, to_pixels
from make_family_expected import check_spelling, count, load, to_torch
from PIL import Image
from torch import Tensor

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests" / "control"))

import control_cases as cases
import control_models as models
import family_cases
import pictures
from control_cases import CASES, EXPECTED, MAKERS_CASES, NEGATIVE, SEED, Case, Control, ImagePrompt, Region
from family_models import build_once

UNION_TYPES = ("pose", "depth", "scribble", "canny", "normal", "segments", "tile", "repaint")
FLUX_MODES = {"canny": 0, "tile": 1, "depth": 2, "pose": 4}


def levels(kind: Any, size: tuple[int, int]) -> Tensor:
    """A mask, as [1, 1, height, width] from 0 to 1."""
    return torch.tensor(np.array(cases.mask_picture(kind, size)))[None, None] / 255


def strength_in(item: Any, step: int, steps: int) -> float:
    return 0.0 if step / steps < item.start or (step + 1) / steps > item.end else float(item.strength)


def vision_encoder(name: str) -> Any:
    arrays = models.weights(name)
    width, _, patch, _ = arrays["vision_model.embeddings.patch_embedding.weight"].shape
    sizes = {
        "hidden_size": width,
        "patch_size": patch,
        "intermediate_size": len(arrays["vision_model.encoder.layers.0.mlp.fc1.bias"]),
        "num_hidden_layers": count(arrays, "fc1.weight"),
        "num_attention_heads": 12 if width == 768 else 16,
    }
    if name == "siglip":
        config = transformers.SiglipVisionConfig(**sizes, image_size=384, vision_use_head=False)
        bare = {key.removeprefix("vision_model."): values for key, values in arrays.items()}
        return load(transformers.SiglipVisionModel, bare, config)
    config = transformers.CLIPVisionConfig(
        **sizes, projection_dim=models.CLIP_PROJECTION, hidden_act="quick_gelu" if width == 768 else "gelu"
    )
    return load(transformers.CLIPVisionModelWithProjection, arrays, config)


def merged_control_lora(arrays: Arrays, checkpoint: Arrays) -> Arrays:
    result = models.unet_half(checkpoint) | models.matching(arrays, r"\.(weight|bias)$")
    for name, up in models.matching(arrays, r"\.up$").items():
        layer = name.removesuffix("up")
        weight, down = result[layer + "weight"], arrays[layer + "down"]
        change = up.reshape(len(up), -1) @ down.reshape(len(down), -1)
        result[layer + "weight"] = weight + change.reshape(weight.shape)
    return result


def as_tensor(picture: Any) -> Tensor:
    return (
        picture if isinstance(picture, Tensor) else VaeImageProcessor(do_normalize=False).preprocess(picture)
    )


class Steered:
    """A model with the controls of a case. `slope` is its noise or its velocity."""

    kind: Any
    cell = 8  # pixels
    window: Any = ...  # the index of the tile at hand, in a latent of the whole picture

    def __init__(self, case: Case) -> None:
        self.case, recipes = case, models.RECIPES[case.family]
        self.parts = {part: build_once(recipe) for part, recipe in recipes.items()}
        self.reference = self.kind(family_cases.Case(case.family), recipes, self.parts)
        self.pipeline = self.reference.pipeline
        if case.tile:
            whole = self.reference.encode
            self.reference.encode = lambda picture: in_tiles(case, whole, as_tensor(picture), 1, 8)
        self.nets = {control: self.net(control.file) for control in case.each(Control)}
        self.hole = torch.ones(1, 1, *case.size[::-1])
        if case.mask:
            self.hole = (levels(case.mask, case.size) >= 0.5).float()

    def net(self, file: str) -> Any:
        raise NotImplementedError

    def slope(self, x: Tensor, sigma: Tensor, text: str, strengths: dict[Any, float]) -> Tensor:
        raise NotImplementedError

    def sigmas(self, steps: int) -> Tensor:
        size = [min(side, self.case.tile[0]) if self.case.tile else side for side in self.case.size]
        self.reference.case = replace(self.reference.case, steps=steps, size=size)
        return self.reference.sigmas()

    def share_of_time(self, sigma: Tensor, first: Tensor) -> float:
        """ComfyUI ends a flow at its least sigma, which is too near 0 to matter for the cases' greys."""
        return float(sigma / first)

    def widen(self, layer: Any) -> None:
        layer.weight, layer.bias = map(
            torch.nn.Parameter, to_torch(models.input_layer(self.case.model)).values()
        )

    def masked_latent(self) -> Tensor:
        """Of the init picture with its hole grey. In f64: a flat picture gives norms nothing but rounding."""
        image = VaeImageProcessor().preprocess(self.case.init_picture()) * (1 - self.hole)
        self.pipeline.vae.double()
        latent = self.reference.encode((image.double() + 1) / 2)
        self.pipeline.vae.float()
        return latent.float()

    def decode(self, latent: Tensor) -> Tensor:
        config = self.pipeline.vae.config
        return self.pipeline.vae.decode(latent / config.scaling_factor + (config.shift_factor or 0)).sample


class Unet(Steered):
    kind = families.StableDiffusion

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.prompts, unet = case.each(ImagePrompt), self.pipeline.unet
        if case.model in models.WIDENED:
            self.widen(unet.conv_in)
            unet.register_to_config(in_channels=9, sample_size=64)
        if case.lora:
            stored = models.lora(case.family).items()
            arrays = {name: np.frombuffer(bytearray(s.data), "<f4").reshape(s.shape) for name, s in stored}
            self.pipeline.load_lora_weights(to_torch(arrays))
        if self.prompts:
            with tempfile.TemporaryDirectory() as folder:
                files = [models.write_file(Path(folder), f"{prompt.file}.bin") for prompt in self.prompts]
                unet._load_ip_adapter_weights([torch.load(file) for file in files], low_cpu_mem_usage=False)
            self.pipeline.register_modules(
                image_encoder=vision_encoder(case.vision),
                feature_extractor=transformers.CLIPImageProcessorPil(),
            )
            images = [prompt.picture() for prompt in self.prompts]
            self.embeds = self.pipeline.prepare_ip_adapter_image_embeds(images, None, "cpu", 1, True)

    def net(self, file: str) -> Any:
        arrays, own = models.weights(file), self.pipeline.unet.config
        shared = (
            *("block_out_channels", "cross_attention_dim", "down_block_types", "attention_head_dim"),
            *("transformer_layers_per_block", "use_linear_projection", "addition_embed_type"),
            *("addition_time_embed_dim", "projection_class_embeddings_input_dim", "layers_per_block"),
        )
        config = {key: own[key] for key in shared} | {
            "conditioning_embedding_out_channels": models.HINT_WIDTHS
        }
        if "task_embedding" in arrays:
            types, width = arrays["task_embedding"].shape
            sizes = {"num_control_type": types, "num_trans_channel": width, "num_proj_channel": width}
            return load(diffusers.ControlNetUnionModel, arrays, **config, **sizes)
        if "lora_controlnet" in arrays:
            arrays = merged_control_lora(arrays, self.parts["dit"])
        if "conv_in.weight" not in arrays:
            converted = converters.convert_controlnet_checkpoint(to_torch(arrays), config)
            bare = {name.removeprefix("control_model."): values for name, values in arrays.items()}
            arrays = models.diffusers_controlnet(bare)
            check_spelling(
                models.matching(arrays, "^(?!add_embedding)"), converted
            )  # it forgets SDXL's label
        net = load(diffusers.ControlNetModel, arrays, **config)
        embed = net.controlnet_cond_embedding.forward
        net.controlnet_cond_embedding.forward = lambda hint: in_tiles(self.case, embed, hint, 1, 8)[
            self.window
        ]
        return net

    def timestep(self, sigma: Tensor) -> Tensor:
        scheduler = self.pipeline.scheduler
        sigmas = (1 / scheduler.alphas_cumprod - 1).sqrt()
        return torch.tensor(scheduler._sigma_to_t(sigma.numpy(), sigmas.log().numpy()))

    def share_of_time(self, sigma: Tensor, first: Tensor) -> float:
        return float(self.timestep(sigma).round() / self.timestep(first).round())

    def condition(self, text: str) -> tuple[Tensor, Tensor]:
        ids = self.pipeline.tokenizer(text).input_ids[1:-1]
        if len(ids) <= 75:
            return self.reference.plain(text)
        chunks = [self.reference.chunk(own, [1] * len(own)) for own in (ids[:75], ids[75:])]
        return torch.cat([states for states, _ in chunks], dim=1), chunks[0][1]

    def hint(self, control: Control, size: tuple[int, int]) -> Tensor:
        picture = control.picture(self.case.size) or self.case.init_picture()
        hint = VaeImageProcessor(do_normalize=False).preprocess(picture.resize(size, LANCZOS))
        if control.type == "repaint":
            return torch.where(self.hole > 0, 0 if "promax" in control.file else -1, hint)
        return hint

    def residuals(self, control: Control, inputs: tuple, added: Any, strength: float) -> list[Tensor]:
        net, (height, width) = self.nets[control], inputs[0].shape[2:]
        hint = self.hint(control, self.case.size if self.case.tile else (8 * width, 8 * height))
        options: dict[str, Any] = {"controlnet_cond": hint}
        if isinstance(net, diffusers.ControlNetUnionModel):
            index = UNION_TYPES.index(control.type)
            flags = F.one_hot(torch.tensor([index]), net.config.num_control_type)
            options = {"controlnet_cond": [hint], "control_type": flags, "control_type_idx": [index]}
        down, middle = net(
            *inputs, **options, conditioning_scale=strength, added_cond_kwargs=added
        ).to_tuple()
        if control.mask:
            mask = levels(control.mask, self.case.size)
            return [value * F.adaptive_avg_pool2d(mask, value.shape[2:]) for value in (*down, middle)]
        return [*down, middle]

    def slope(self, x: Tensor, sigma: Tensor, text: str, strengths: dict[Any, float]) -> Tensor:
        states, pooled = self.condition(text)
        size, options = [8 * side for side in x.shape[2:]], {}
        added = {"text_embeds": pooled, "time_ids": torch.tensor([[*size, 0, 0, *size]])}
        x, timestep = x / (1 + sigma**2).sqrt(), self.timestep(sigma)
        if self.nets:
            each = [
                self.residuals(control, (x, timestep, states), added, strengths[control])
                for control in self.nets
            ]
            *down, middle = map(sum, zip(*each, strict=True))
            options = {"down_block_additional_residuals": down, "mid_block_additional_residual": middle}
        if self.prompts:
            self.pipeline.set_ip_adapter_scale([strengths[prompt] for prompt in self.prompts])
            added["image_embeds"] = [both.chunk(2)[text != NEGATIVE] for both in self.embeds]
            masks = [prompt.mask and levels(prompt.mask, self.case.size) for prompt in self.prompts]
            options["cross_attention_kwargs"] = {"ip_adapter_masks": masks}
        if self.case.model in models.WIDENED:
            extra = torch.cat([F.interpolate(self.hole, scale_factor=1 / 8), self.masked_latent()], dim=1)
            x = torch.cat([x, extra[self.window]], dim=1)
        return self.pipeline.unet(x, timestep, states, added_cond_kwargs=added, **options).sample


def mean_of_mask(mask: Tensor, _batch: int, positions: int, _width: int) -> Tensor:
    """In place of diffusers' bicubic sampling of an IP-Adapter's mask."""
    return F.avg_pool2d(mask, math.isqrt(mask.numel() // positions)).reshape(1, positions, 1)


class Flux(Steered):
    kind = families.Flux

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.extra = []
        if case.model == "flux1-canny":
            self.extra = [self.reference.pack(self.reference.encode(case.hint_picture()))]
        if case.model == "flux1-fill":
            pipeline = diffusers.FluxFillPipeline(**self.components())
            options = (1, 16, 1, *case.size[::-1], torch.float32, "cpu", None)
            mask, _ = pipeline.prepare_mask_latents(self.hole, self.masked_latent(), *options)
            self.extra = [self.reference.pack(self.masked_latent()), mask]
        if case.model in models.WIDENED:
            self.widen(self.pipeline.transformer.x_embedder)
            self.pipeline.transformer.register_to_config(in_channels=models.WIDENED[case.model][1])
        self.image_rows = [prompt.strength * self.redux(prompt) for prompt in case.each(ImagePrompt)]

    def components(self) -> dict[str, Any]:
        return {name: part for name, part in self.pipeline.components.items() if part is not None}

    def redux(self, prompt: ImagePrompt) -> Tensor:
        arrays = models.weights(prompt.file)
        embedder = load(
            diffusers.ReduxImageEncoder, arrays, models.SIGLIP_WIDTH, len(arrays["redux_down.bias"])
        )
        processor = transformers.SiglipImageProcessorPil(size={"height": 384, "width": 384})
        pipeline = diffusers.FluxPriorReduxPipeline(vision_encoder(self.case.vision), processor, embedder)
        return embedder(pipeline.encode_image(prompt.picture(), "cpu", 1)).image_embeds

    def net(self, file: str) -> Any:
        arrays, own = models.weights(file), self.pipeline.transformer.config
        shared = ("attention_head_dim", "num_attention_heads", "joint_attention_dim", "pooled_projection_dim")
        return load(
            diffusers.FluxControlNetModel,
            arrays,
            **{key: own[key] for key in (*shared, "axes_dims_rope")},
            num_layers=count(arrays, "norm1_context.linear.bias"),
            num_single_layers=count(arrays, "proj_mlp.bias"),
            guidance_embeds=any("guidance" in name for name in arrays),
            num_mode=len(arrays.get("controlnet_mode_embedder.weight", ())) or None,
        )

    def residuals(self, control: Control, inputs: dict[str, Any], strength: float) -> list[Tensor]:
        """One for each double block, and then for each single one, as the transformer spreads them."""
        net, size = self.nets[control], self.case.size
        stacks = net(
            **inputs | ({} if net.config.guidance_embeds else {"guidance": None}),
            controlnet_cond=self.reference.pack(
                self.reference.encode(control.picture(size))[self.window].clone()
            ),
            controlnet_mode=torch.tensor([[FLUX_MODES[control.type]]]) if control.type else None,
            conditioning_scale=strength,
            return_dict=False,
        )
        mask = F.avg_pool2d(levels(control.mask, size), 16).reshape(1, -1, 1) if control.mask else 1
        return [
            mask * stack[i // math.ceil(blocks / len(stack))] if stack else torch.zeros(())
            for stack, blocks in zip(stacks, (models.FLUX_DOUBLES, models.FLUX_SINGLES), strict=True)
            for i in range(blocks)
        ]

    def slope(self, x: Tensor, sigma: Tensor, text: str, strengths: dict[Any, float]) -> Tensor:
        pipeline, (height, width) = self.pipeline, x.shape[2:]
        states, pooled, _ = pipeline.encode_prompt(text, None, max_sequence_length=cases.T5_ROWS)
        states = torch.cat([states, *(self.image_rows if text != NEGATIVE else [])], dim=1)
        inputs = {
            "hidden_states": self.reference.pack(x),
            "encoder_hidden_states": states,
            "pooled_projections": pooled,
            "timestep": sigma[None],
            "guidance": torch.tensor([cases.GUIDANCE]),
            "txt_ids": torch.zeros(states.shape[1], 3),
            "img_ids": pipeline._prepare_latent_image_ids(1, height // 2, width // 2, "cpu", torch.float32),
        }
        if self.nets:
            each = [self.residuals(control, inputs, strengths[control]) for control in self.nets]
            sums = list(map(sum, zip(*each, strict=True)))
            inputs["controlnet_block_samples"] = sums[: models.FLUX_DOUBLES]
            inputs["controlnet_single_block_samples"] = sums[models.FLUX_DOUBLES :]
        inputs["hidden_states"] = torch.cat([inputs["hidden_states"], *self.extra], dim=2)
        return pipeline._unpack_latents(pipeline.transformer(**inputs).sample, 8 * height, 8 * width, 8)


class ZImage(Steered):
    kind = families.ZImage

    def net(self, file: str) -> Any:
        arrays, transformer = models.weights(file), self.pipeline.transformer
        channels = arrays["control_all_x_embedder.2-1.weight"].shape[1] // 4
        layers = len(models.matching(arrays, r"^control_layers.*after_proj\.bias"))
        net = load(
            diffusers.ZImageControlNetModel,
            arrays,
            **{key: transformer.config[key] for key in ("dim", "n_heads", "n_kv_heads")},
            control_layers_places=list(range(0, models.Z_LAYERS, models.Z_LAYERS // layers)),
            control_refiner_layers_places=[0, 1],
            control_in_dim=channels,
            add_control_noise_refiner="control_noise_refiner" if channels > 16 else None,
        )
        return net.from_transformer(net, transformer)

    def reach(self, control: Control, hint: Tensor) -> Tensor:
        """The rows of padding and of text, which follow the picture's, take the mask's mean."""
        if not control.mask:
            return torch.ones(())
        rows = F.avg_pool2d(levels(control.mask, self.case.size), 16).flatten()
        return F.pad(rows, (0, hint.shape[1] - len(rows)), value=float(rows.mean()))[:, None]

    def context(self, control: Control) -> Tensor:
        hint = self.reference.encode(control.picture(self.case.size))
        if self.case.mask:
            hint = torch.cat(
                [hint, F.interpolate(1 - self.hole, hint.shape[2:]), self.masked_latent()], dim=1
            )
        missing = self.nets[control].config.control_in_dim - hint.shape[1]
        return F.pad(hint, (0, 0, 0, 0, 0, missing))

    def slope(self, x: Tensor, sigma: Tensor, text: str, strengths: dict[Any, float]) -> Tensor:
        transformer = self.pipeline.transformer
        inputs = ([x[0, :, None]], 1 - sigma[None], self.reference.states([(text, 1)]))
        if not self.nets:
            return -transformer(*inputs)[0][0][None, :, 0]
        ((control, net),) = self.nets.items()
        strength, hooks = strengths[control], []

        def add_in_refiner(_block: Any, _inputs: Any, stacked: Tensor) -> None:
            """In the control's copy of the refiner, and in the transformer's, which are the same modules."""
            for block, hint in zip(transformer.noise_refiner, stacked[:-1], strict=True):
                added = strength * self.reach(control, hint) * hint
                hooks.append(block.register_forward_hook(lambda *call, added=added: call[2] + added))

        if net.add_control_noise_refiner:
            hooks.append(net.control_noise_refiner[-1].register_forward_hook(add_in_refiner))
        # At a scale of 0 the control adds nothing itself. Its last block gives all of its outputs.
        outputs = []
        hooks.append(net.control_layers[-1].register_forward_hook(lambda *call: outputs.extend(call[2][:-1])))
        places = net(*inputs, [self.context(control)[self.window][0, :, None].clone()], conditioning_scale=0)
        samples = {
            place: strength * self.reach(control, hint) * hint
            for place, hint in zip(places, outputs, strict=True)
        }
        result = transformer(*inputs, controlnet_block_samples=samples)[0][0]
        for hook in hooks:
            hook.remove()
        return -result[None, :, 0]


def tiles_along(cells: int, side: int, overlap: int, patch: int) -> list[tuple[slice, Tensor]]:
    """The fewest tiles that overlap so much, spread evenly, each with weights that rise over the overlap."""
    if side >= cells:
        return [(slice(cells), torch.ones(cells))]
    starts = np.linspace(0, (cells - side) / patch, math.ceil((cells - overlap) / (side - overlap)))
    rising = torch.arange(1, side + 1).clamp(max=overlap + 1)
    return [(slice(at, at + side), rising.minimum(rising.flip(0))) for at in patch * starts.astype(int)]


def in_tiles(case: Case, network: Callable[[Tensor], Tensor], x: Tensor, before: int, after: int) -> Tensor:
    """A position of x is `before` pixels wide, and one of the network's result `after`."""
    if not case.tile:
        return network(x)
    side = 2 * case.tile[0]
    overlap, sides = 8 * math.ceil(side / 64), [n * before // after for n in x.shape[2:]]
    down, across = (tiles_along(n, side // after, overlap // after, 8 // after) for n in sides)
    total, weights = torch.zeros(()), torch.zeros(sides)
    for (rows, row_weights), (columns, column_weights) in itertools.product(down, across):
        seen = (
            slice((cut.start or 0) * after // before, cut.stop * after // before) for cut in (rows, columns)
        )
        part = network(x[(..., *seen)])
        total = total if total.ndim else part.new_zeros(*part.shape[:2], *sides)
        total[..., rows, columns] += torch.outer(row_weights, column_weights) * part
        weights[rows, columns] += torch.outer(row_weights, column_weights)
    return total / weights


def tiled_slope(model: Steered, x: Tensor, sigma: Tensor, text: str, strengths: dict[Any, float]) -> Tensor:
    if not model.case.tile:
        return model.slope(x, sigma, text, strengths)
    side, overlap = (pixels // 8 for pixels in model.case.tile)
    down, across = (tiles_along(n, side, overlap, 1 if isinstance(model, Unet) else 2) for n in x.shape[2:])
    total, weights = torch.zeros_like(x), torch.zeros_like(x)
    for (rows, row_weights), (columns, column_weights) in itertools.product(down, across):
        model.window, weight = (..., rows, columns), torch.outer(row_weights, column_weights)
        total[model.window] += weight * model.slope(x[model.window], sigma, text, strengths)
        weights[model.window] += weight
    return total / weights


def guided_slope(model: Steered, x: Tensor, sigma: Tensor, strengths: dict[Any, float]) -> Tensor:
    case, slope = model.case, functools.partial(tiled_slope, model, x, sigma, strengths=strengths)
    total, weights = slope(case.prompt), torch.ones(())
    for region in case.each(Region):
        weight = region.weight * F.avg_pool2d(levels(region.where, case.size), 8)
        total, weights = total + weight * slope(region.prompt), weights + weight
    if case.cfg_scale == 1:
        return total / weights
    negative = slope(NEGATIVE)
    return negative + case.cfg_scale * (total / weights - negative)


def first_noise(model: Steered, size: tuple[int, int]) -> Tensor:
    shape = (1, model.reference.channels, size[1] // model.cell, size[0] // model.cell)
    return torch.randn(shape, generator=torch.Generator().manual_seed(SEED))


def sample(model: Steered, size: tuple[int, int], sigmas: Tensor, image: Tensor | None) -> Tensor:
    case, noise, steps = model.case, first_noise(model, size), len(sigmas) - 1
    x = model.reference.noisy(0 * noise if image is None else image, noise, sigmas[0])
    for step, (sigma, target) in enumerate(zip(sigmas[:-1], sigmas[1:], strict=True)):
        strengths = {item: strength_in(item, step, steps) for item in case.each((Control, ImagePrompt))}
        slope = guided_slope(model, x, sigma, strengths)
        if case.mask:
            free = F.max_pool2d(levels(case.mask, size), model.cell)
            if case.differential:
                free = (free > 0) * (free >= model.share_of_time(sigma, sigmas[0])).float()
            slope = torch.lerp((x - image) / sigma, slope, free)
        x = x + (target - sigma) * slope
    return x


def draw(model: Steered) -> np.ndarray:
    case = model.case
    image = model.reference.encode(case.init_picture()) if case.strength else None
    sigmas = model.sigmas(case.steps)[-1 - steps_at(case.steps, case.strength or 1) :]
    latent = sample(model, case.size, sigmas, image)
    if case.hires:
        image = F.interpolate(latent, [side // 8 for side in case.hires[::-1]], mode="bilinear")
        sigmas = model.sigmas(int(cases.HIRES_STEPS / cases.HIRES_STRENGTH))[-1 - cases.HIRES_STEPS :]
        latent = sample(model, case.hires, sigmas, image)
    return pasted(case, to_pixels(in_tiles(case, model.decode, latent, 8, 1)[0].permute(1, 2, 0)))


def pasted(case: Case, pixels: np.ndarray) -> np.ndarray:
    if not case.mask:
        return pixels
    mask = cases.mask_picture(case.mask, case.size)
    mask = mask.point(lambda level: 255 * (level > 0)) if case.differential else mask
    painted = Image.fromarray(pixels)
    return np.array(Image.composite(painted, case.init_picture().convert(painted.mode), mask))


PIPELINES = {
    "net-sd1-window": "StableDiffusionControlNetPipeline",
    "ip-and-net-sdxl": "StableDiffusionXLControlNetPipeline",
    "union": "StableDiffusionXLControlNetUnionPipeline",
    "inpaint-sd1": "StableDiffusionInpaintPipeline",
    "outpaint-inpaint-sd1": "StableDiffusionInpaintPipeline",
    "outpaint-fill": "FluxFillPipeline",
    "union-flux1-depth": "FluxControlNetPipeline",
    "fill": "FluxFillPipeline",
    "fun-1": "ZImageControlNetPipeline",
}


def draw_by_pipeline(model: Steered, kind: str) -> np.ndarray:
    case, reference = model.case, model.reference
    reference.case = replace(
        reference.case, pieces=((case.prompt, 1),), cfg_scale=case.cfg_scale, t5_padding=cases.T5_ROWS
    )
    sigmas, noise = model.sigmas(case.steps), first_noise(model, case.size)
    image = reference.encode(case.init_picture()) if case.strength else 0 * noise
    options = reference.arguments(reference.noisy(image, noise, sigmas[0]), sigmas)
    parts = {name: part for name, part in model.pipeline.components.items() if part is not None}
    if case.family == "sd1":
        parts |= {"safety_checker": None, "feature_extractor": None, "requires_safety_checker": False}
    if case.family == "sdxl":
        parts["add_watermarker"] = False
    parts.setdefault("tokenizer", None)
    for control, net in model.nets.items():
        parts["controlnet"] = net
        is_plain_unet = isinstance(net, diffusers.ControlNetModel)
        options["image" if is_plain_unet else "control_image"] = control.picture(case.size)
        options["controlnet_conditioning_scale"] = float(control.strength)
        if control.end < 1:
            options |= {"control_guidance_start": control.start, "control_guidance_end": control.end}
        if control.type:
            is_flux = case.family == "flux1"
            options["control_mode"] = FLUX_MODES[control.type] if is_flux else UNION_TYPES.index(control.type)
    for prompt in case.each(ImagePrompt):
        options["ip_adapter_image"] = prompt.picture()
    if case.mask:
        free = reference.pack(F.max_pool2d(model.hole, 8).expand_as(noise).contiguous())

        def hold(_pipeline: Any, step: int, _time: Tensor, values: dict[str, Tensor]) -> dict[str, Tensor]:
            held = reference.pack(reference.noisy(image, noise, sigmas[step + 1]))
            return {"latents": torch.lerp(held, values["latents"], free)}

        options |= {"image": case.init_picture(), "mask_image": cases.mask_picture(case.mask, case.size)}
        options["callback_on_step_end"] = hold
    pipeline = getattr(diffusers, kind)(**parts)
    pipeline.set_progress_bar_config(disable=True)
    result = pipeline(**options, width=case.size[0], height=case.size[1], output_type="pt")
    return pasted(case, to_pixels(2 * result.images[0].permute(1, 2, 0) - 1))


def steered(case: Case) -> Steered:
    return {"flux1": Flux, "z-image": ZImage}.get(case.family, Unet)(case)


def start() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    diffusers.logging.set_verbosity_error()
    IPAdapterMaskProcessor.downsample = mean_of_mask
    distribution = diffusers.models.autoencoders.vae.DiagonalGaussianDistribution
    distribution.sample = lambda self, *_arguments, **_options: self.mode()


def keep(name: str, pixels: np.ndarray) -> None:
    Image.fromarray(pixels).save(EXPECTED / f"{name}.png", optimize=True)
    deviation, clipped = pixels.std((0, 1)).mean(), np.isin(pixels, (0, 255)).mean()
    print(f"{name:24} deviation {deviation:.0f}, {clipped:.1%} clipped", flush=True)


def main() -> None:
    start()
    for name in sys.argv[1:] or [name for name in CASES if name not in MAKERS_CASES]:
        model = steered(CASES[name])
        pixels = draw(model)
        if name in PIPELINES:
            own, pixels = pixels, draw_by_pipeline(model, PIPELINES[name])
            pictures.assert_close(own, pixels, "f32")
        keep(name, pixels)


if __name__ == "__main__":
    main()
