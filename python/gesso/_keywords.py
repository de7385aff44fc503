"""The keywords, for type checkers and help(). Written by tools/make_python_keywords.py."""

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
    dynamic_prompts: bool | None
    width: int | None
    height: int | None
    steps: int | None
    cfg_scale: float | None
    guidance: float | None
    clip_skip: int | None
    seed: int | None
    variation_strength: float | None
    variation_seed: int | None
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
    wildcard_folder: Path | None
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


ENGINE_KEYWORDS = """\
  diffusion_model         the denoiser: safetensors or GGUF
  text_encoder            the text encoder
  vision_tower            its vision tower, for references, if that is a file of its own
  t5xxl                   the text encoder, for FLUX.1
  clip_l                  CLIP-L, for Stable Diffusion and FLUX.1
  clip_g                  CLIP-G, for SDXL
  inversions              textual inversions, which a prompt calls by their files' names
  autoencoder             the autoencoder
  tiny_autoencoder        a tiny autoencoder, for previews and quick decoding
  tiny_previews_only      keep it for previews
  variant                 whose official settings apply; by default the model's files tell
  prediction              for Stable Diffusion, overrides the file's; else must be the model's own
  tokenizer               a tokenizer.json; must be the model's own
  vae_format              must be the model's own
  weight_type             the type to compute in or quantise to
  type_rules              regex=type,... overrides weight_type
  backend                 a device; several, as cuda0+cuda1; or a list such as
                          diffusion=cuda0,te=cpu,vae=cpu
  device                  the device for every part
  text_encoder_device     another for the text encoder
  autoencoder_device      another for the autoencoder
  upscaler_device         another for ESRGAN models
  clip_on_cpu             as backend te=cpu
  vae_on_cpu              as backend vae=cpu
  max_vram                GiB to use at most or, below 0, to leave free; or cuda0=6,...
  max_ram                 GiB of host memory to use at most, mapped files aside
  max_buffer              MiB in one buffer at most; 1 or more
  max_device_bytes        as max_vram, in bytes
  max_host_bytes          as max_ram, in bytes
  max_buffer_bytes        as max_buffer, in bytes
  device_profile          plan for rtx-2080-ti, rx-6700-xt, strix-halo or a JSON file's GPU
  threads                 0 or less: one for each physical core
  precision               accuracy against speed
  without                 device features to treat as absent, such as bf16,cudnn
  no_mmap                 read the weight files instead of mapping them
"""

JOB_KEYWORDS = """\
  prompt                  what to show
  negative_prompt         what to avoid; unused when cfg_scale is 1
  prompt_file             the prompt, from a text file
  negative_prompt_file    the negative prompt, from a text file
  prompt_weights          (text), [text] and (text:1.4) weigh words: the default in sd-cli, and for
                          SD, SDXL and Anima
  dynamic_prompts         the seed picks from {a|b} and __wildcard__: the default in gesso, and with
                          wildcard_folder
  width                   pixels, rounded up to a multiple of 8, 16 or 32
  height                  pixels, rounded up likewise
  steps                   sampling steps
  cfg_scale               strength of guidance; 1 turns it off
  guidance                the guidance that FLUX.1 dev and Kontext imitate
  clip_skip               2 leaves out the last layer of Stable Diffusion's CLIP
  seed                    64 bits: 42, or below 0 for a random one
  variation_strength      0 to 1: how far to vary the picture that seed gives; try 0.1
  variation_seed          which variation; a batch then counts this seed up
  sampler                 the sampler
  scheduler               the noise levels
  sigmas                  noise levels such as 1,0.7,0.3, in place of scheduler and steps
  flow_shift              the schedule's shift for Anima, Z-Image and FLUX.3, its logarithm
                          otherwise
  eta                     how much noise the sampler adds
  rng                     the noise: cuda follows A1111, cpu ComfyUI
  sampler_rng             the noise added while sampling
  sample_args             guidance_schedule=1x5+4x15, apg_eta=0, strength_as_noise_level=1...
  circular                make a picture that tiles
  seamless_x              tile from left to right only
  seamless_y              tile from top to bottom only
  cache_mode              guess some steps from earlier ones
  cache_args              threshold=0.2, warmup=4...
  cache_mask              1,1,0,1,...: 1 for each step that must run
  cache_policy            static guesses every step that the mask allows
  init_image              the picture to start from; it gives the size too
  strength                how far to move from it, 0 to 1
  strength_rule           what a strength measures (noise; steps in sd-cli)
  mask                    white is repainted, black is kept, grey is a blend
  mask_reading            what a mask with alpha marks
  mask_invert             keep what the mask marks, and repaint the rest
  mask_resize             give a masked picture the size of width and height, not its own
  mask_blur               pixels by which to soften the mask
  mask_fill               start the masked area from the colours around it
  only_masked             make the masked area alone at width by height, and paste it in
  mask_padding            pixels around that area that the model sees
  differential            the mask's grey says how much a place may change, with no blend
  outpaint                pixels to add, as in left=256,right=256; or top, bottom, all
  references              a picture to edit or draw from; up to 16 times
  reference_args          such as vae_input_max_pixels=N, resize_before_vae=0 or preset=krea2_edit
  reference_pixels        a larger reference is scaled down to this area
  keep_reference_size     as resize_before_vae=0
  image_cfg_scale         strength of guidance by the references; 1 turns it off
  plain_rgb               lay pictures over white, in and out, and ignore colour profiles
  preprocess              target=init,mode=fit-pad...: crop, pad or resize an input
  control_net             a ControlNet; with several, the nth of each flag below belongs to the nth
  control_image           its edges, depth or pose; also for FLUX.1 Canny and Depth
  control_strength        how strongly it acts: 1; 0.9 in sd-cli
  control_start           the share of the steps before it starts: 0
  control_end             the share after which it stops: 1
  control_mask            white where it acts; or none
  control_type            for a union: pose, depth, scribble, canny, normal, segments, tile or
                          repaint
  control_preprocessor    makes the map from a photograph: canny[:LOW:HIGH], depth, tile[:FACTOR] or
                          none
  depth_model             Depth Anything V2, for the preprocessor depth
  canny                   the preprocessor canny, for every control_image
  ip_adapter              an IP-Adapter, or FLUX.1 Redux; several are given as ControlNets are
  ip_adapter_image        the picture that serves as a prompt
  ip_adapter_strength     how strongly it acts: 1
  ip_adapter_start        the share of the steps before it starts: 0
  ip_adapter_end          the share after which it stops: 1
  ip_adapter_mask         white where it acts; or none
  clip_vision             its vision encoder: CLIP's, or SigLIP's for Redux
  regions                 a mask, or left,top,width,height; up to 15 times
  region_prompts          the prompt for it
  region_weights          its weight there, beside the 1 of prompt: 1
  tile                    paint in tiles of at most this many pixels on a side
  tile_overlap            pixels that tiles share; -1 is an eighth
  ad_model                a YOLOv8 detector, whose finds are painted again; with several, the nth of
                          the next three is the nth's
  ad_prompt               their prompt, with [PROMPT], [SEP] and [SKIP]; by default the picture's
  ad_negative_prompt      likewise
  extra_ad_args           such as confidence=0.3,max_regions=4,mask_blur=4
  ad_strength             as strength: 0.4
  ad_size                 the side at which each is painted: the model's own, 512 in sd-cli; 0 is
                          the job's size
  ad_only                 detail init_image, and paint nothing else
  hires                   enlarge the picture and sample it again
  hires_scale             by how much
  hires_width             pixels, in place of the scale
  hires_height            likewise
  hires_upscaler          Latent, Lanczos, Nearest, Latent (bicubic)..., or an ESRGAN model
  hires_steps             0: as steps
  hires_strength          as strength
  hires_sigmas            as sigmas
  hires_model             another model for it
  hires_prompt            another prompt for it, whose LoRA tags replace the first one's
  hires_negative_prompt   another negative prompt for it
  hires_sampler           another sampler for it
  hires_scheduler         another scheduler for it
  hires_cfg_scale         another cfg_scale for it
  refiner                 a second model, such as SDXL's refiner, for the last steps
  refiner_switch          the share of the steps before it takes over
  lora_folder             where <lora:NAME:WEIGHT> in the prompt looks, in subfolders too
  wildcard_folder         where __NAME__ in the prompt finds NAME.txt, which has a choice on each
                          line
  upscaler_folder         where hires_upscaler looks
  control_folder          the ControlNets and IP-Adapters that a server offers to A1111's clients
  detector_folder         where ad_model looks, and the detectors that a server offers
  from_picture            repeat this picture; other options override its settings
  sd_cpp_defaults         start from stable-diffusion.cpp's defaults, not from the makers'
  batch_count             pictures to make; picture i uses seed + i
  upscale_model           an ESRGAN model that enlarges the result
  upscale_repeats         how often it does
  output_format           the format for which the job reserves memory to save in
  no_metadata             leave the prompt and settings out of the file
  preview                 none, linear, tiny or full: how on_preview's pictures are made
  preview_interval        steps between previews
  preview_noisy           show the noise too
  loras                   each LoRA's path and its strength, as a mapping or as pairs
  lora_encoder_strengths  their strengths in the text encoders, if those differ
  defaults                official or sd_cpp: whose settings stand for those that are absent
  on_progress             called with a Progress
  on_preview              called with the picture so far, and the step
  on_warning              called with a message, in place of warnings.warn
"""
