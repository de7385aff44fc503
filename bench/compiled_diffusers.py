"""Times a step of a denoiser in diffusers, under torch.compile and with cuDNN's attention, in bf16.

    python bench/compiled_diffusers.py klein|anima|krea2 FILE.safetensors

The sizes are those of docs/performance.md. A step is the denoiser's passes alone, without the sampler.
"""

import argparse
import statistics
import time

import diffusers
import torch
from diffusers.loaders import single_file_utils as converters
from safetensors.torch import load_file
from torch.nn.attention import SDPBackend, sdpa_kernel


def noise(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def places(text_rows, *sides):
    image = torch.cartesian_prod(*(torch.arange(side) for side in sides))
    return torch.cat([image.new_zeros(text_rows, len(sides)), image]).cuda()


def klein(tensors):
    model = diffusers.Flux2Transformer2DModel(
        num_layers=5,
        num_single_layers=20,
        num_attention_heads=24,
        joint_attention_dim=7680,
        guidance_embeds=False,
    )
    return model, converters.convert_flux2_transformer_checkpoint_to_diffusers(tensors)


def anima(tensors):
    model = diffusers.CosmosTransformer3DModel(
        num_attention_heads=16, rope_scale=(1.0, 4.0, 4.0), extra_pos_embed_type=None
    )
    own = {name: values for name, values in tensors.items() if "llm_adapter" not in name}
    return model, converters.convert_cosmos_transformer_checkpoint_to_diffusers(own)


def krea2(tensors):
    return diffusers.Krea2Transformer2DModel(), converters.convert_krea2_transformer_checkpoint_to_diffusers(
        tensors
    )


def inputs(family):
    """Anima's two passes are one batch. Krea2's prompt is not padded, and 888 pixels become 896."""
    if family == "klein":
        ids = places(512, 1, 64, 64, 1)
        own = {"img_ids": ids[512:], "txt_ids": ids[:512]}
        return own | {"hidden_states": noise(1, 4096, 128), "encoder_hidden_states": noise(1, 512, 7680)}
    if family == "anima":
        own = {"padding_mask": 0 * noise(1, 1, 128, 128)}
        return own | {
            "hidden_states": noise(2, 16, 1, 128, 128),
            "encoder_hidden_states": noise(2, 512, 1024),
        }
    own = {"position_ids": places(7, 1, 74, 56)}
    return own | {"hidden_states": noise(1, 74 * 56, 64), "encoder_hidden_states": noise(1, 7, 12, 2560)}


def main():
    families = {"klein": klein, "anima": anima, "krea2": krea2}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("family", choices=families)
    parser.add_argument("file")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--wait", action="store_true", help="for a line of input, once it has compiled")
    options = parser.parse_args()

    tensors = load_file(options.file, device="cuda")
    with torch.device("meta"):
        model, tensors = families[options.family](tensors)
    model.load_state_dict(tensors, assign=True)
    compiled, given = torch.compile(model.to(torch.bfloat16).eval()), inputs(options.family)
    given["timestep"] = noise(len(given["hidden_states"])).sigmoid()

    def step():
        start = time.perf_counter()
        compiled(**given)
        torch.cuda.synchronize()
        return time.perf_counter() - start

    with (
        torch.inference_mode(),
        sdpa_kernel([SDPBackend.CUDNN_ATTENTION, SDPBackend.MATH], set_priority=True),
    ):
        print(f"{options.family}: compiled in {step():.0f} s", flush=True)
        if options.wait:
            input()
        seconds = statistics.median([step() for _ in range(options.steps)][1:])
    print(f"{options.family}: {seconds:.4f} s (diffusers {diffusers.__version__} torch {torch.__version__})")


if __name__ == "__main__":
    main()
