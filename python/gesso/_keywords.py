"""The keywords, for type checkers. Written by tools/make_python_keywords.py."""

from collections.abc import Sequence
from typing import TypedDict

from PIL import Image

from ._options import OwnKeywords, Path, Picture


class Repeating(TypedDict, total=False):
    from_picture: Image.Image | Path | None


class DeviceOptions(TypedDict, total=False):
    backend: str | None
    device: str | None
    max_vram: str | None
    max_ram: float | None
    max_buffer: float | None
    max_device_bytes: int | None
    max_host_bytes: int | None
    max_buffer_bytes: int | None
    threads: int | None
    precision: str | None
    without: str | None
    no_mmap: bool | None


class EngineOptions(DeviceOptions, Repeating, total=False):
    diffusion_model: Path | None
    text_encoder: Path | None
    vision_tower: Path | None
    t5xxl: Path | None
    clip_l: Path | None
    clip_g: Path | None
    inversions: Path | None
    autoencoder: Path | None
    tiny_autoencoder: Path | None
    tiny_previews_only: bool | None
    variant: str | None
    prediction: str | None
    tokenizer: Path | None
    vae_format: str | None
    weight_type: str | None
    type_rules: str | None
    text_encoder_device: str | None
    autoencoder_device: str | None
    upscaler_device: str | None
    clip_on_cpu: bool | None
    vae_on_cpu: bool | None
    device_profile: Path | None


class Request(OwnKeywords, Repeating, total=False):
    negative_prompt: str | None
    prompt_file: Path | None
    negative_prompt_file: Path | None
    prompt_weights: bool | None
    width: int | None
    height: int | None
    steps: int | None
    cfg_scale: float | None
    guidance: float | None
    clip_skip: int | None
    seed: int | None
    sampler: str | None
    scheduler: str | None
    sigmas: Sequence[float] | None
    flow_shift: float | None
    eta: float | None
    rng: str | None
    sampler_rng: str | None
    sample_args: str | None
    circular: bool | None
    seamless_x: bool | None
    seamless_y: bool | None
    cache_mode: str | None
    cache_args: str | None
    cache_mask: str | None
    cache_policy: str | None
    init_image: Picture | Path | None
    strength: float | None
    strength_rule: str | None
    mask: Picture | Path | None
    mask_reading: str | None
    mask_invert: bool | None
    mask_resize: bool | None
    mask_blur: float | None
    mask_fill: bool | None
    only_masked: bool | None
    mask_padding: int | None
    differential: bool | None
    outpaint: str | None
    references: Sequence[Picture | Path] | None
    reference_args: str | None
    reference_pixels: int | None
    keep_reference_size: bool | None
    image_cfg_scale: float | None
    plain_rgb: bool | None
    preprocess: str | None
    control_net: Path | Sequence[Path] | None
    control_image: Picture | Path | Sequence[Picture | Path] | None
    control_strength: float | Sequence[float] | None
    control_start: float | Sequence[float] | None
    control_end: float | Sequence[float] | None
    control_mask: Picture | Path | Sequence[Picture | Path] | None
    control_type: str | Sequence[str] | None
    control_preprocessor: str | Sequence[str] | None
    depth_model: Path | None
    canny: bool | None
    ip_adapter: Path | Sequence[Path] | None
    ip_adapter_image: Picture | Path | Sequence[Picture | Path] | None
    ip_adapter_strength: float | Sequence[float] | None
    ip_adapter_start: float | Sequence[float] | None
    ip_adapter_end: float | Sequence[float] | None
    ip_adapter_mask: Picture | Path | Sequence[Picture | Path] | None
    clip_vision: Path | None
    regions: Picture | Path | Sequence[Picture | Path] | None
    region_prompts: str | Sequence[str] | None
    region_weights: float | Sequence[float] | None
    tile: int | None
    tile_overlap: int | None
    ad_model: Path | Sequence[Path] | None
    ad_prompt: str | Sequence[str] | None
    ad_negative_prompt: str | Sequence[str] | None
    extra_ad_args: str | Sequence[str] | None
    ad_strength: float | None
    ad_size: int | None
    ad_only: bool | None
    hires: bool | None
    hires_scale: float | None
    hires_width: int | None
    hires_height: int | None
    hires_upscaler: Path | None
    hires_steps: int | None
    hires_strength: float | None
    hires_sigmas: Sequence[float] | None
    hires_model: Path | None
    hires_prompt: str | None
    hires_negative_prompt: str | None
    hires_sampler: str | None
    hires_scheduler: str | None
    hires_cfg_scale: float | None
    refiner: Path | None
    refiner_switch: float | None
    lora_folder: Path | None
    upscaler_folder: Path | None
    control_folder: Path | None
    detector_folder: Path | None
    sd_cpp_defaults: bool | None
    batch_count: int | None
    upscale_model: Path | None
    upscale_repeats: int | None
    output_format: str | None
    no_metadata: bool | None
    preview_interval: int | None
    preview_noisy: bool | None


class AllOptions(EngineOptions, Request):
    pass
