"""The types of the values that the package takes."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypedDict

import numpy.typing as npt
from PIL import Image

Path = str | os.PathLike[str]

# An array has uint8 or bool values, and the shape [height, width] or [height, width, 1 to 4 channels].
Picture = Image.Image | npt.NDArray[Any]

ListName = Literal[
    "samplers",
    "schedulers",
    "rngs",
    "precisions",
    "weight_types",
    "upscalers",
    "cache_modes",
    "strength_rules",
    "mask_readings",
]


class Progress(NamedTuple):
    """Every stage reports done == 0 as it starts, and done == total as it ends."""

    stage: Literal["load", "encode", "sample", "decode"]
    done: int
    total: int
    seconds: float


class OwnKeywords(TypedDict, total=False):
    """A job's keywords besides those of the library's table."""

    defaults: Literal["official", "sd_cpp"] | None  # whose settings stand for what is absent or None
    loras: Mapping[Any, float] | Sequence[tuple[Path, float]] | None  # paths and their strengths
    lora_encoder_strengths: Sequence[float] | None  # one for each of `loras`
    preview: Literal["none", "linear", "tiny", "full"] | None  # "linear" if there is on_preview
    on_progress: Callable[[Progress], object] | None
    on_preview: Callable[[Image.Image, int], object] | None  # the picture so far, and the step
    on_warning: Callable[[str], object] | None  # in place of warnings.warn


# What diffusers' keywords are called here.
IN_DIFFUSERS = {
    "num_inference_steps": "steps",
    "guidance_scale": "cfg_scale, or guidance for FLUX.1 dev and Kontext",
    "true_cfg_scale": "cfg_scale",
    "image": "init_image, references for a model that edits, or control_image",
    "mask_image": "mask",
    "padding_mask_crop": "only_masked and mask_padding",
    "generator": "seed, which is a number; rng='cpu' gives the noise of torch's generator for the CPU",
    "num_images_per_prompt": "batch_count, with generate_batch",
    "controlnet": "control_net",
    "controlnet_conditioning_scale": "control_strength",
    "control_guidance_start": "control_start",
    "control_guidance_end": "control_end",
    "denoising_end": "refiner and refiner_switch",
    "timesteps": "sigmas",
    "callback_on_step_end": "on_progress or on_preview",
    "cross_attention_kwargs": "loras, which maps each file to its strength",
    "joint_attention_kwargs": "loras, which maps each file to its strength",
    "output_type": "Job.run_array for an array",
    "torch_dtype": "weight_type, such as 'bf16'",
    "device_map": "device",
    "vae": "autoencoder",
    "unet": "diffusion_model",
    "transformer": "diffusion_model",
}
