"""Makes the pictures of tests/control/expected whose controls diffusers lacks, with their makers' own code.

    python tools/make_control_makers_expected.py FOLDER [CASE ...]

It needs what make_qwen_image_expected.py does, and these files in FOLDER. They are no part of Gesso.

    lllite.py                              ComfyUI 0.30.0, comfy/ldm/anima
    node_control_net_lllite.py             kohya-ss/ControlNet-LLLite-ComfyUI
    nodes.py                               Acly/comfyui-inpaint-nodes
    qwenimage21_transformer2d_control.py   aigc-apps/VideoX-Fun, videox_fun/models

Their modules act on diffusers' networks, in the loop of make_control_expected.py. It departs from them in
what they lack: a control's mask, as in that script; a strength for the Fooocus patch; and sizes that an
LLLite's convolutions do not divide, where its picture's last row and column repeat.
"""

import builtins
import re
import sys
import tempfile
import types
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import make_control_expected as steering
import make_expected
import make_qwen_image_expected as qwen_image
import torch
import torch.nn.functional as F
from diffusers.models.transformers import transformer_qwenimage21
from make_family_expected import Reference, flow_sigmas, load, to_torch
from PIL import Image
from torch import Tensor

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests" / "control"))

import control_models as models
import spellings
from control_cases import MAKERS_CASES, Case, Control
from family_models import build_once
from family_spellings import diffusers_unet


def makers(name: str) -> Any:
    """Runs one of their files. What it imports of its own program is a mock."""
    comfy = MagicMock()
    comfy.ops.cast_to_input = comfy.utils.common_upscale = lambda values, *_, **__: values
    comfy.utils.load_torch_file = lambda file, **_: to_torch(models.weights(file))
    comfy.lora.model_lora_keys_unet = lambda *_: {}
    comfy.cast_to_device = lambda values, *place: values.to(*place)
    comfy.io.ComfyNode = object

    def find(module: str, *arguments: Any) -> Any:
        if module == "qwenimage21_transformer2d":
            return transformer_qwenimage21
        is_theirs = arguments[-1] > 0 or module.startswith(("comfy", "kornia", "folder_paths", "nodes"))
        return comfy if is_theirs else builtins.__import__(module, *arguments)

    result, path = types.ModuleType(name), Path(sys.argv[1]) / f"{name}.py"
    vars(result).update(__file__=str(path), __builtins__=vars(builtins) | {"__import__": find})
    exec(path.read_text(), vars(result))
    return result


def padded(picture: Tensor, multiple: int) -> Tensor:
    return F.pad(picture, (0, -picture.shape[3] % multiple, 0, -picture.shape[2] % multiple), "replicate")


def colours(picture: Image.Image) -> Tensor:
    """[1, 3, height, width], from 0 to 1."""
    return steering.VaeImageProcessor(vae_scale_factor=1, do_normalize=False).preprocess(picture)


def reach(case: Case, control: Control, side: int) -> Tensor:
    """For each token of this many pixels on a side."""
    mask = steering.levels(control.mask or (0, 0, *case.size), case.size)
    return F.avg_pool2d(mask, side, ceil_mode=True).reshape(-1, 1)


def hole_of(case: Case) -> Tensor:
    return (steering.levels(case.mask or (0, 0, *case.size), case.size) >= 0.5).float()


class Sdxl(steering.Unet):
    """With LLLite or the Fooocus patch, and any of diffusers' controls."""

    nets: dict[Control, Any]

    def __init__(self, case: Case) -> None:
        self.strengths: dict[Any, float] = {}
        super().__init__(case)
        self.nets = {control: net for control, net in self.nets.items() if net}
        self.changes: list[tuple[Control, Tensor, Tensor, tuple]] = []
        for control in case.each(Control):
            if control not in self.nets:
                (self.add_patch if control.file == "fooocus" else self.add_lllite)(control)

    def net(self, file: str) -> Any:
        return None if "lllite" in file or file == "fooocus" else super().net(file)

    def parameter(self, name: str) -> str:
        """diffusers' name for one of the original's, which is that of the layer inside any LoRA."""
        (spelled,) = diffusers_unet({name: self.parts["dit"][name]})
        wrapped = ".base_layer.".join(spelled.rsplit(".", 1))
        return str(wrapped if wrapped in dict(self.pipeline.unet.named_parameters()) else spelled)

    def add_lllite(self, control: Control) -> None:
        picture = padded(colours(control.picture(self.case.size)), 32)
        loader = makers("node_control_net_lllite").load_control_net_lllite_patch
        modules = loader(control.file, picture.permute(0, 2, 3, 1), 1, 0, 0, 0).modules
        for name in self.parts["dit"]:
            module = modules.pop("lllite_unet_" + name.removesuffix(".weight").replace(".", "_"), None)
            if not module:
                continue
            side = 4 << module.depth
            width, height = (-(-length // side) for length in self.case.size)
            module.cond_emb = module.conditioning1(module.cond_image)[..., :height, :width].flatten(2).mT

            def before(_layer: Any, inputs: tuple, module: Any = module, side: int = side) -> Tensor:
                module.multiplier = self.strengths[control] * reach(self.case, control, side)
                return inputs[0] + module(inputs[0])

            layer = re.sub(r"(\.base_layer)?\.weight$", "", self.parameter(name))
            self.pipeline.unet.get_submodule(layer).register_forward_pre_hook(before)
        assert not modules

    def add_patch(self, control: Control) -> None:
        self.nodes, unet, model = makers("nodes"), self.pipeline.unet, MagicMock()
        with tempfile.TemporaryDirectory() as folder:
            patch = torch.load(models.write_file(Path(folder), control.file))
            head = self.nodes.InpaintHead()
            head.head = torch.nn.Parameter(torch.load(Path(folder) / models.FOOOCUS_HEAD)["head"])
        model.model.process_latent_in = lambda latent: latent
        model.model.state_dict = lambda: spellings.prefixed("diffusion_model.", self.parts["dit"])
        model.clone().add_patches.side_effect = lambda changes, _strength: changes
        latent = {"samples": self.masked_latent(), "noise_mask": self.hole}
        self.nodes.ApplyFooocusInpaint.execute(model, (head, patch), latent)
        (block_patch,), (changes, _) = (
            method.call_args.args
            for method in (model.clone().set_model_input_block_patch, model.clone().add_patches)
        )
        assert len(changes) == len(patch)
        for name, change in changes.items():
            weight = unet.get_parameter(self.parameter(name.removeprefix("diffusion_model.")))
            weight.data = weight.clone()
            self.changes.append((control, weight, weight.clone(), change))
        unet.conv_in.register_forward_hook(
            lambda *call: torch.lerp(
                call[2], block_patch(call[2], {"block": ("input", 0)}), self.strengths[control]
            )
        )

    def slope(self, x: Tensor, sigma: Tensor, text: str, strengths: dict[Any, float]) -> Tensor:
        self.strengths = strengths
        for control, weight, original, change in self.changes:
            weight.copy_(
                self.nodes.calculate_weight_patched([(strengths[control], change)], original.clone(), "")
            )
        return super().slope(x, sigma, text, strengths)


class Flow(steering.Steered, Reference):
    """A flow model that is its own `reference`."""

    def __init__(self, case: Case) -> None:
        self.case, self.reference, self.hole = case, self, hole_of(case)

    def normalised(self, vae: Any, image: Tensor) -> Tensor:
        mean, deviation = (torch.tensor(vae.config[f"latents_{k}"])[:, None, None] for k in ("mean", "std"))
        return (vae.encode(image[:, :, None]).latent_dist.mode()[:, :, 0] - mean) / deviation


class Anima(Flow):
    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.model = make_expected.Anima(make_expected.Tokenizers())
        self.strengths: dict[Any, float] = {}
        for control in case.each(Control):
            self.add_lllite(control)

    def add_lllite(self, control: Control) -> None:
        code, state = makers("lllite"), to_torch(models.weights(control.file))
        net = code.AnimaLLLite(state, models.METADATA.get(control.file), operations=torch.nn)
        net.load_state_dict(state)
        picture = padded(colours(control.picture(self.case.size) or self.case.init_picture()), 16)
        holder = types.SimpleNamespace(model=net)
        patch = code.AnimaLLLitePatch(holder, picture.movedim(1, -1), padded(self.hole, 16), 1, 1, 0)
        hints: dict[Any, Tensor] = {}
        patch({"x": torch.zeros(1, 16, 1, 1, 1), "transformer_options": {"model_patch_data": hints}})
        layers = {f"self_attn_{k}_proj": f"attn1.to_{k}" for k in "qkv"}
        layers |= {"cross_attn_q_proj": "attn2.to_q", "mlp_layer1": "ff.net.0.proj"}
        for index, block in enumerate(self.model.dit.transformer_blocks):
            for target, layer in layers.items():

                def before(_layer: Any, inputs: tuple, place: tuple = (index, target)) -> Tensor:
                    strength = self.strengths[control] * reach(self.case, control, 16)
                    return net.apply(inputs[0], hints[patch], *place, strength)

                block.get_submodule(layer).register_forward_pre_hook(before)

    def sigmas(self, steps: int = 0) -> Tensor:
        settings: Any = types.SimpleNamespace(steps=steps, scheduler="discrete")
        return make_expected.schedule(settings, self.model.shift)

    def encode(self, picture: Image.Image) -> Tensor:
        return self.normalised(self.model.vae, 2 * colours(picture) - 1)

    def slope(self, x: Tensor, sigma: Tensor, text: str, strengths: dict[Any, float]) -> Tensor:
        self.strengths = strengths
        return self.model.velocity(x[0], sigma, *self.model.condition([(text, 1)]))[None]

    def decode(self, latent: Tensor) -> Tensor:
        return self.model.decode(latent[0])[None]


class QwenImage(Flow):
    channels, cell = 64, 16

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        recipes = models.RECIPES[case.family]
        self.pipeline = qwen_image.pipeline(recipes, {part: build_once(r) for part, r in recipes.items()})
        (self.control,) = case.each(Control)
        plain, arrays = self.pipeline.transformer, models.weights(self.control.file)
        spacing = plain.config.num_layers // len(models.matching(arrays, r"after_proj\.bias"))
        self.transformer = load(
            makers("qwenimage21_transformer2d_control").QwenImage21ControlTransformer2DModel,
            {name: values.numpy() for name, values in plain.state_dict().items()} | arrays,
            **{key: value for key, value in plain.config.items() if not key.startswith("_")},
            control_layers=list(range(0, plain.config.num_layers, spacing)),
            control_in_dim=129,
        )
        hint = self.encode(self.control.picture(case.size))
        masked = self.opaque((2 * colours(case.init_picture()) - 1) * (1 - self.hole)) * bool(case.mask)
        self.context = torch.cat([hint, F.interpolate(1 - self.hole, hint.shape[2:]), masked], 1)

    def opaque(self, image: Tensor) -> Tensor:
        return self.normalised(self.pipeline.vae, F.pad(image, (0, 0, 0, 0, 0, 1), value=1))

    def encode(self, picture: Image.Image) -> Tensor:
        return self.opaque(2 * colours(picture) - 1)

    def sigmas(self, steps: int = 0) -> Tensor:
        tokens = self.case.size[0] * self.case.size[1] // self.cell**2
        return flow_sigmas(steps, qwen_image.calculate_shift(tokens), use_dynamic_shifting=True)

    def slope(self, x: Tensor, sigma: Tensor, text: str, strengths: dict[Any, float]) -> Tensor:
        states, _, is_picture = self.pipeline.encode_prompt(text, device="cpu")
        shares = reach(self.case, self.control, self.cell)
        shares = torch.cat([shares.mean().expand(states.shape[1], 1), shares])
        velocity = self.transformer(
            hidden_states=qwen_image.rows(x),
            encoder_hidden_states=states,
            timestep=sigma[None],
            img_shapes=[[(1, *x.shape[2:])]],
            img_mask=F.pad(is_picture, (0, x[0, 0].numel() // 4), value=True),
            control_context=qwen_image.rows(self.context),
            control_context_scale=strengths[self.control] * shares,
        ).sample
        return velocity[:, states.shape[1] :].mT.reshape(x.shape)

    def decode(self, latent: Tensor) -> Tensor:
        vae = self.pipeline.vae
        mean, deviation = (torch.tensor(vae.config[f"latents_{k}"])[:, None, None] for k in ("mean", "std"))
        return vae.decode((latent * deviation + mean)[:, :, None]).sample[:, :, 0]


def main() -> None:
    steering.start()
    for name in sys.argv[2:] or MAKERS_CASES:
        case = MAKERS_CASES[name]
        model = {"anima": Anima, "qwen-image-2.1": QwenImage}.get(case.family, Sdxl)(case)
        steering.keep(name, steering.draw(model))


if __name__ == "__main__":
    main()
