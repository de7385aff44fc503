"""Makes tests/families/expected/flux3*.png: what diffusers draws, in f32, with the tiny FLUX.3-klein.

Needs what make_family_expected.py needs.

    python tools/make_flux3_expected.py [CASE ...]
    python tools/make_flux3_expected.py --wide build/bin/sd-cli [CASE ...]

With --wide nothing is kept: flux3-references, or the cases named, run in both programs on a model of the real
widths, and the difference is printed. That takes about 7 GB of memory.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
import torch.nn.functional as F
import transformers
from diffusers.loaders import single_file_utils as converters
from make_expected import ASSISTANT_TURN, QWEN_PAD, Arrays, Tokenizers, to_pixels
from make_family_expected import check_spelling, compare, count, flow_sigmas, keep, load, start, to_torch
from make_tokenizer_tables import ROOT
from safetensors.torch import load_file
from torch import Tensor

sys.path += [str(ROOT / "tests" / folder) for folder in ("families", "edit", "lora")]

import spellings
from edits import box_mask, scene
from family_models import SIZES, Repeating, Scope, build
from flux3_models import CASES, SHIFT, Flux3Case, as_variant, diffusers_flux3, write_model


class Processor:
    """What the pipeline uses of Qwen3-VL's processor."""

    def __init__(self) -> None:
        self.encode = Tokenizers().qwen

    def apply_chat_template(self, messages: list[dict[str, str]], **_: Any) -> str:
        return f"<|im_start|>user\n{messages[0]['content']}{ASSISTANT_TURN}"

    def tokenizer(self, text: str, max_length: int, padding: str = "", **_: Any) -> dict[str, Tensor]:
        ids = self.encode(text)
        pads = max_length - len(ids) if padding else 0
        return {
            "input_ids": torch.tensor([ids + [QWEN_PAD] * pads]),
            "attention_mask": torch.tensor([[1] * len(ids) + [0] * pads]),
        }


def text_encoder(arrays: Arrays) -> Any:
    state = {n.removeprefix("model.language_model."): v for n, v in arrays.items() if ".visual." not in n}
    config = transformers.Qwen3VLTextConfig(
        hidden_size=len(state["norm.weight"]),
        intermediate_size=64,
        num_hidden_layers=count(state, "up_proj.weight"),
        num_attention_heads=6,
        num_key_value_heads=2,
        head_dim=16,
        rope_parameters={"rope_type": "default", "rope_theta": 5e6, "mrope_section": [4, 2, 2]},
    )
    return load(transformers.Qwen3VLTextModel, state, config)


def denoiser(recipe: tuple, arrays: Arrays) -> Any:
    _, width, head_dim, features, own_blocks, shared_blocks = recipe
    state = diffusers_flux3(arrays)
    check_spelling(state, converters.convert_flux3_transformer_checkpoint_to_diffusers(to_torch(arrays)))
    return load(
        diffusers.Flux3Transformer2DModel,
        state,
        num_layers=own_blocks,
        num_single_layers=shared_blocks,
        attention_head_dim=head_dim,
        num_attention_heads=width // head_dim,
        joint_attention_dim=features,
        axes_dims_rope=[head_dim // 4] * 4,
        flow_map="ref_time_in.in_layer.weight" in arrays,
    )


def pipeline(case: Flux3Case, size: str) -> Any:
    recipes = SIZES[size]["flux3"]
    parts = {part: build(recipe, Scope if size == "tiny" else Repeating) for part, recipe in recipes.items()}
    blocks = diffusers.Flux3AutoBlocks() if case.variant else diffusers.Flux3DistilledAutoBlocks()
    blocks.sub_blocks.pop("prompt_upsampler")
    result = blocks.init_pipeline()
    _, widths, layers = recipes["vae"]
    vae = spellings.diffusers_kl_vae(parts["vae"]) | {"bn.num_batches_tracked": np.array(1)}
    result.update_components(
        text_encoder=text_encoder(parts["encoder"]),
        tokenizer=Processor(),
        transformer=denoiser(recipes["dit"], as_variant(parts["dit"], case.variant)),
        vae=load(diffusers.AutoencoderKLFlux2, vae, block_out_channels=widths, layers_per_block=layers),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(shift=SHIFT),
    )
    if case.variant:
        result.update_components(guider=diffusers.ClassifierFreeGuidance(case.cfg_scale))
    return result


def hold(scheduler: Any, loose: Tensor, latents: list[Tensor]) -> None:
    """After each step, what lies outside the mask becomes the next of `latents`."""
    step, remaining = scheduler.step, iter(latents)

    def held_step(*arguments: Any, **options: Any) -> tuple[Tensor]:
        held = next(remaining).flatten(2).transpose(1, 2)
        return (torch.where(loose.reshape(1, -1, 1), step(*arguments, **options)[0], held),)

    scheduler.step = held_step


def draw(case: Flux3Case, size: str, folder: Path) -> np.ndarray:
    """`folder` has the case's files."""
    pipe, (width, height) = pipeline(case, size), case.size
    if case.lora:
        pipe.load_lora_weights(load_file(folder / "style.safetensors"))
    noise = torch.randn(1, 128, height // 16, width // 16, generator=torch.Generator().manual_seed(7))
    steps, image = case.steps, torch.zeros_like(noise)
    if case.strength:
        steps = int(case.steps * case.strength) + 1
        encoder = pipe.blocks.sub_blocks["vae_encoder"].init_pipeline()
        encoder.update_components(vae=pipe.vae)
        image = encoder(image=[scene(width, height)] * 2, output="image_cond_latents")[
            0
        ]  # one would be padded
    latents = [
        (1 - sigma) * image + sigma * noise for sigma in flow_sigmas(case.steps, shift=SHIFT)[-steps - 1 :]
    ]
    if case.mask:
        mask = np.asarray(box_mask(width, height, case.mask)) > 0
        hold(pipe.scheduler, F.max_pool2d(torch.tensor(mask[None]).float(), 16) > 0, latents[1:])
    result = pipe(
        prompt=case.pieces[0][0],
        **({"negative_prompt": case.negative} if case.variant else {}),
        image=case.reference_pictures() or None,
        width=width,
        height=height,
        latents=latents[0],
        sigmas=np.arange(steps, 0, -1) / case.steps,
        output_type="pt",
        output="images",
    )
    pixels = to_pixels(2 * result[0].permute(1, 2, 0) - 1)
    return np.where(mask[:, :, None], pixels, np.asarray(scene(width, height))) if case.mask else pixels


def main() -> None:
    options = start(__doc__)
    for name in options.cases or (["flux3-references"] if options.wide else CASES):
        case = CASES[name]
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            flags = case.flags(folder) + (write_model(folder, case.variant, "wide") if options.wide else [])
            pixels = draw(case, "wide" if options.wide else "tiny", folder)
            if options.wide:
                compare(name, pixels, [options.wide, *flags], folder)
            else:
                keep(name, pixels)


if __name__ == "__main__":
    main()
