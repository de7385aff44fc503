"""Makes tests/e2e/expected: what diffusers and transformers compute, in f32, from the tiny models.

    pip install torch diffusers transformers tiktoken gguf pillow
    pip install --no-deps qwen-agent     # for Qwen's vocabulary; T5's comes from google-t5/t5-small
    python tools/make_expected.py

Every case of cases.json gets NAME.png. The case named after a family also gets FAMILY.safetensors, all f32:

    encoded    [R, features] the encoder's output as the denoiser gets it, its states side by side
    context    [R', width]   klein: after txt_in. Anima: after the adapter, unpadded. Krea2: after txtmlp
    sigmas     [steps + 1]
    noise      [C, h, w]
    velocity0  [C, h, w]     the first conditional velocity
    latent     [C, h, w]     after the last step
    image      [H, W, 3]     the decoder's output, about -1 to 1, not clamped
    rows       [R]           klein only: which of the 512 rows `encoded` and `context` hold

The networks are the libraries' own. Their pipelines are not used, because they cut long prompts and know
neither prompt weights nor odd latent sides. In those matters, and in Anima's empty prompt, this follows
ComfyUI and stable-diffusion.cpp.
"""

import importlib.metadata
import math
import sys
import types
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import tiktoken
import tiktoken.load
import tokenizers
import torch
import torch.nn.functional as F
import transformers
from diffusers.loaders import single_file_utils as converters
from diffusers.models.transformers import transformer_cosmos
from diffusers.pipelines.flux2.pipeline_flux2_klein import compute_empirical_mu
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests" / "e2e"))

import spellings
from cases import CASES, EXPECTED, Case
from tiny_models import weights

Pieces = list[tuple[str, float]]
Arrays = dict[str, np.ndarray]

QWEN_PAD, T5_END = 151643, 1
QWEN_SPECIAL = {"<|im_start|>": 151644, "<|im_end|>": 151645, "<think>": 151667, "</think>": 151668}
ASSISTANT_TURN = "<|im_end|>\n<|im_start|>assistant\n"


class Tokenizers:
    def __init__(self) -> None:
        table = importlib.metadata.distribution("qwen-agent").locate_file("qwen_agent/utils/qwen.tiktoken")
        self.bpe = tiktoken.Encoding(
            "qwen",
            pat_str=transformers.models.qwen2.tokenization_qwen2.PRETOKENIZE_REGEX,
            mergeable_ranks=tiktoken.load.load_tiktoken_bpe(str(table)),
            special_tokens=QWEN_SPECIAL,
        )
        self.unigram = tokenizers.Tokenizer.from_pretrained("google-t5/t5-small")

    def qwen(self, text: str) -> list[int]:
        return self.bpe.encode(unicodedata.normalize("NFC", text), allowed_special="all")

    def t5(self, text: str) -> list[int]:
        return self.unigram.encode(text, add_special_tokens=False).ids


def tokenize(encode: Callable[[str], list[int]], pieces: Pieces) -> tuple[list[int], list[float]]:
    """Ids and their weights. Neighbours of equal weight, such as template and prompt, are one text."""
    runs: Pieces = []
    for text, weight in pieces:
        runs.append((runs.pop()[0] + text if runs and runs[-1][1] == weight else text, weight))
    pairs = [(token, weight) for text, weight in runs for token in encode(text)]
    return [token for token, _ in pairs], [weight for _, weight in pairs]


def weigh(states: Tensor, row_weights: list[float]) -> Tensor:
    """Scales each row, then restores the mean of the whole."""
    scaled = states * torch.tensor(row_weights)[:, None]
    return scaled * (states.double().mean() / scaled.double().mean()).float()


def to_torch(arrays: Arrays) -> dict[str, Tensor]:
    return {name: torch.tensor(values) for name, values in arrays.items()}


def load(module: Any, arrays: Arrays) -> Any:
    module.load_state_dict(to_torch(arrays), strict=True)
    return module.eval()


def check_spelling(ours: Arrays, converted: dict[str, Tensor]) -> None:
    """The tests' diffusers spelling must be what diffusers' converter makes of the original."""
    torch.testing.assert_close(to_torch(ours), converted, rtol=0, atol=0)


def qwen3(family: str, model: Any, config: Any, **rope: Any) -> Any:
    state = spellings.bare_encoder(family)
    vocabulary, width = state["embed_tokens.weight"].shape
    head_dim = len(state["layers.0.self_attn.q_norm.weight"])
    settings = config(
        vocab_size=vocabulary,
        hidden_size=width,
        intermediate_size=len(state["layers.0.mlp.up_proj.weight"]),
        num_hidden_layers=sum(name.endswith("up_proj.weight") for name in state),
        num_attention_heads=len(state["layers.0.self_attn.q_proj.weight"]) // head_dim,
        num_key_value_heads=len(state["layers.0.self_attn.k_proj.weight"]) // head_dim,
        head_dim=head_dim,
        rms_norm_eps=1e-6,
        use_cache=False,
        rope_parameters={"rope_type": "default", **rope},
    )
    return load(model(settings), state)


def tap(encoder: Any, ids: list[int], padding: int, layers: range) -> Tensor:
    """The residual stream after each of `layers`, side by side."""
    assert layers[-1] < len(encoder.layers), "transformers normalises the last state"
    states = encoder(
        input_ids=torch.tensor([ids + [QWEN_PAD] * padding]),
        attention_mask=torch.tensor([[1] * len(ids) + [0] * padding]),
        output_hidden_states=True,
    ).hidden_states
    return torch.cat([states[k][0] for k in layers], dim=1)


def pad_to_patches(x: Tensor) -> Tensor:
    return F.pad(x, (0, x.shape[2] % 2, 0, x.shape[1] % 2))


class Klein:
    channels, cell, shift = 128, 16, math.e

    def __init__(self, text: Tokenizers) -> None:
        self.text = text
        self.encoder = qwen3("klein", transformers.Qwen3Model, transformers.Qwen3Config, rope_theta=1e6)
        state = spellings.diffusers_dit("klein")
        original = to_torch(weights("klein", "dit"))
        check_spelling(state, converters.convert_flux2_transformer_checkpoint_to_diffusers(original))
        dit = diffusers.Flux2Transformer2DModel(
            num_layers=2,
            num_single_layers=2,
            attention_head_dim=32,
            num_attention_heads=2,
            joint_attention_dim=96,
            timestep_guidance_channels=32,
            axes_dims_rope=(8, 8, 8, 8),
            guidance_embeds=False,
        )
        self.dit = load(dit, state)

        state = spellings.diffusers_vae("klein")
        original = to_torch(spellings.rename(weights("klein", "vae"), [(r"^\w+\.(?=\w*quant_conv)", "")]))
        levels = {"down_block_types": range(4), "up_block_types": range(4)}
        statistics = {name: values for name, values in original.items() if name.startswith("bn.")}
        check_spelling(state, converters.convert_ldm_vae_checkpoint(original, levels) | statistics)
        vae = diffusers.AutoencoderKLFlux2(block_out_channels=(32, 32, 64, 64), layers_per_block=1)
        self.vae = load(vae, state)

    def condition(self, pieces: Pieces) -> tuple[Tensor, Tensor]:
        closing = ASSISTANT_TURN + "<think>\n\n</think>\n\n"
        ids, row_weights = tokenize(self.text.qwen, [("<|im_start|>user\n", 1), *pieces, (closing, 1)])
        padding = max(512 - len(ids), 0)
        encoded = weigh(tap(self.encoder, ids, padding, range(9, 28, 9)), row_weights + [1] * padding)
        return encoded, self.dit.context_embedder(encoded)

    def velocity(self, x: Tensor, sigma: Tensor, encoded: Tensor, _context: Tensor) -> Tensor:
        pipeline = diffusers.Flux2KleinPipeline
        rows = self.dit(
            hidden_states=pipeline._pack_latents(x[None]),
            encoder_hidden_states=encoded[None],
            timestep=sigma[None],
            img_ids=pipeline._prepare_latent_ids(x[None]),
            txt_ids=pipeline._prepare_text_ids(encoded[None]),
        ).sample[0]
        return rows.T.reshape(x.shape)

    def decode(self, latent: Tensor) -> Tensor:
        deviation = torch.sqrt(self.vae.bn.running_var + self.vae.config.batch_norm_eps)
        z = latent * deviation[:, None, None] + self.vae.bn.running_mean[:, None, None]
        return self.vae.decode(diffusers.Flux2KleinPipeline._unpatchify_latents(z[None])).sample[0]


class WithQwenImageAutoencoder:
    channels, cell = 16, 8

    def __init__(self, text: Tokenizers) -> None:
        self.text = text
        state = spellings.diffusers_vae("anima")
        check_spelling(state, converters.convert_wan_vae_to_diffusers(to_torch(weights("anima", "vae"))))
        self.vae = load(diffusers.AutoencoderKLQwenImage(base_dim=16), state)

    def decode(self, latent: Tensor) -> Tensor:
        mean, deviation = (torch.tensor(self.vae.config[f"latents_{k}"]) for k in ("mean", "std"))
        z = latent * deviation[:, None, None] + mean[:, None, None]
        unclamped = []
        with self.vae.decoder.register_forward_hook(lambda _module, _inputs, out: unclamped.append(out)):
            self.vae.decode(z[None, :, None])
        return unclamped[0][0, :, 0]


class Anima(WithQwenImageAutoencoder):
    shift = 3.0

    def __init__(self, text: Tokenizers) -> None:
        super().__init__(text)
        self.encoder = qwen3("anima", transformers.Qwen3Model, transformers.Qwen3Config, rope_theta=1e6)
        adapter = diffusers.AnimaTextConditioner(
            source_dim=64,
            target_dim=32,
            model_dim=32,
            num_layers=2,
            num_attention_heads=2,
            min_sequence_length=0,
        )
        self.adapter = load(adapter, spellings.diffusers_anima_adapter())
        state = spellings.diffusers_dit("anima")
        original = to_torch({n: v for n, v in weights("anima", "dit").items() if "llm_adapter" not in n})
        check_spelling(state, converters.convert_cosmos_transformer_checkpoint_to_diffusers(original))
        dit = diffusers.CosmosTransformer3DModel(
            num_attention_heads=3,
            attention_head_dim=32,
            num_layers=2,
            text_embed_dim=32,
            adaln_lora_dim=64,
            rope_scale=(1.0, 4.0, 4.0),
            extra_pos_embed_type=None,
        )
        self.dit = load(dit, state)
        # The model wants torchvision only to resize its padding mask, which has the right size already.
        transformer_cosmos.transforms = types.SimpleNamespace(
            functional=types.SimpleNamespace(resize=lambda mask, *_, **__: mask),
            InterpolationMode=types.SimpleNamespace(NEAREST=None),
        )

    def condition(self, pieces: Pieces) -> tuple[Tensor, Tensor]:
        qwen_ids = tokenize(self.text.qwen, pieces)[0] or [QWEN_PAD]
        t5_ids, row_weights = tokenize(self.text.t5, pieces)
        encoded = self.encoder(input_ids=torch.tensor([qwen_ids])).last_hidden_state
        context = self.adapter(encoded, torch.tensor([[*t5_ids, T5_END]]))[0]
        return encoded[0], context * torch.tensor([*row_weights, 1])[:, None]

    def velocity(self, x: Tensor, sigma: Tensor, _encoded: Tensor, context: Tensor) -> Tensor:
        padded = pad_to_patches(x)
        result = self.dit(
            hidden_states=padded[None, :, None],
            timestep=sigma[None],
            encoder_hidden_states=F.pad(context, (0, 0, 0, max(512 - len(context), 0)))[None],
            padding_mask=torch.zeros(1, 1, *padded.shape[1:]),
        ).sample
        return result[0, :, 0, : x.shape[1], : x.shape[2]]


class Krea2(WithQwenImageAutoencoder):
    shift = math.exp(1.15)
    opening = (
        "<|im_start|>system\nDescribe the image by detailing the color, shape, size, texture, quantity, "
        "text, spatial relationships of the objects and background:<|im_end|>\n<|im_start|>user\n"
    )

    def __init__(self, text: Tokenizers) -> None:
        super().__init__(text)
        rope = {"rope_theta": 5e6, "mrope_section": [4, 2, 2], "mrope_interleaved": True}
        self.encoder = qwen3("krea2", transformers.Qwen3VLTextModel, transformers.Qwen3VLTextConfig, **rope)
        state = spellings.diffusers_dit("krea2")
        original = to_torch(weights("krea2", "dit"))
        check_spelling(state, converters.convert_krea2_transformer_checkpoint_to_diffusers(original))
        dit = diffusers.Krea2Transformer2DModel(
            num_layers=2,
            attention_head_dim=64,
            num_attention_heads=4,
            num_key_value_heads=2,
            intermediate_size=512,
            timestep_embed_dim=96,
            text_hidden_dim=32,
            text_num_attention_heads=2,
            text_num_key_value_heads=2,
            text_intermediate_size=96,
            axes_dims_rope=(16, 24, 24),
        )
        self.dit = load(dit, state)

    def condition(self, pieces: Pieces) -> tuple[Tensor, Tensor]:
        ids, row_weights = tokenize(self.text.qwen, [(self.opening, 1), *pieces, (ASSISTANT_TURN, 1)])
        encoded = weigh(tap(self.encoder, ids, 0, range(2, 36, 3)), row_weights)[34:]
        return encoded, self.dit.txt_in(self.dit.text_fusion(encoded.unflatten(1, (12, -1))[None]))[0]

    def velocity(self, x: Tensor, sigma: Tensor, encoded: Tensor, _context: Tensor) -> Tensor:
        patches = F.pixel_unshuffle(pad_to_patches(x), 2)  # channel 4 c + 2 dy + dx
        rows = self.dit(
            hidden_states=patches.flatten(1).T[None],
            encoder_hidden_states=encoded.unflatten(1, (12, -1))[None],
            timestep=sigma[None],
            position_ids=diffusers.Krea2Pipeline.prepare_position_ids(
                len(encoded), *patches.shape[1:], "cpu"
            ),
        ).sample[0]
        return F.pixel_shuffle(rows.T.reshape(patches.shape), 2)[:, : x.shape[1], : x.shape[2]]


Model = Klein | Anima | Krea2


def schedule(case: Case, shift: float) -> Tensor:
    n, i = case.steps, np.arange(case.steps)
    grid = {
        "flux2": 1 - i / n,
        "simple": 1 - (1000 * i // n) / 1000,
        "sgm_uniform": 1 - 0.999 * i / n,
        "discrete": 1 - 0.999 * i / max(n - 1, 1),
    }[case.scheduler]
    if case.scheduler == "flux2":
        shift = math.exp(compute_empirical_mu((case.width // 16) * (case.height // 16), n))
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=shift)
    scheduler.set_timesteps(sigmas=grid)
    return scheduler.sigmas


def ancestral_step(x: Tensor, v: Tensor, sigma: Tensor, target: Tensor, noise: Tensor) -> Tensor:
    """Euler ancestral for flow models, at eta 1: overshoot, then add noise back up to `target`."""
    below = target * target / sigma
    signal = (1 - target) / (1 - below)
    return signal * (x + (below - sigma) * v) + torch.sqrt(target**2 - (signal * below) ** 2) * noise


def generate(model: Model, case: Case) -> dict[str, Tensor]:
    assert case.rng == "cpu" and case.sampler in ("euler", "euler_a")
    positive = model.condition(case.pieces or [(case.prompt, 1)])
    negative = model.condition([(case.negative_prompt, 1)]) if case.cfg_scale != 1 else None
    generator = torch.Generator().manual_seed(case.seed)
    x = torch.randn(model.channels, case.height // model.cell, case.width // model.cell, generator=generator)
    sigmas = schedule(case, model.shift)
    result = {"encoded": positive[0], "context": positive[1], "sigmas": sigmas, "noise": x}
    for sigma, target in zip(sigmas[:-1], sigmas[1:], strict=True):
        v = model.velocity(x, sigma, *positive)
        result.setdefault("velocity0", v)
        if negative:
            unconditional = model.velocity(x, sigma, *negative)
            v = unconditional + case.cfg_scale * (v - unconditional)
        if case.sampler == "euler_a" and target > 0:
            x = ancestral_step(x, v, sigma, target, torch.randn(x.shape, generator=generator))
        else:
            x = x + (target - sigma) * v
    return result | {"latent": x, "image": model.decode(x).permute(1, 2, 0)}


def to_pixels(image: Tensor) -> np.ndarray:
    return torch.round(255 * ((image + 1) / 2).clamp(0, 1)).to(torch.uint8).numpy()


def save_tensors(name: str, result: dict[str, Tensor]) -> None:
    tensors = dict(result)
    if name == "klein":
        rows = torch.tensor([row for row in range(512) if row < 32 or row % 8 == 7])
        tensors |= {"rows": rows.float()} | {key: result[key][rows] for key in ("encoded", "context")}
    save_file({key: t.contiguous() for key, t in tensors.items()}, EXPECTED / f"{name}.safetensors")


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    text = Tokenizers()
    models: dict[str, Model] = {"klein": Klein(text), "anima": Anima(text), "krea2": Krea2(text)}
    for case in CASES.values():
        result = generate(models[case.family], case)
        pixels = to_pixels(result["image"])
        Image.fromarray(pixels).save(case.picture, optimize=True)
        if case.name == case.family:
            save_tensors(case.name, result)
        rows, clipped = len(result["context"]), np.isin(pixels, (0, 255)).mean()
        print(
            f"{case.name:16} {rows:3} rows, deviation {pixels.std((0, 1)).mean():.0f}, {clipped:.1%} clipped"
        )


if __name__ == "__main__":
    main()
