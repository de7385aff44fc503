"""Makes the pictures of tests/edit/extras.py, and extras.json: the passes left out, and tuned schedules.

    python tools/make_extras_expected.py

It needs what make_expected.py does, and scipy. The networks, projected guidance and two of the schedules are
diffusers'. The rules for leaving out passes are written here from their papers.
"""

import json
import math
from collections.abc import Callable
from typing import Any

import diffusers
import numpy as np
import scipy.stats
import torch
import torch.nn.functional as F
from diffusers.guiders.adaptive_projected_guidance import MomentumBuffer, normalized_guidance
from diffusers.pipelines.flux.pipeline_flux import calculate_shift
from make_edit_expected import decode, encode, velocity
from make_expected import Klein, Krea2, Model, Tokenizers, schedule
from torch import Tensor

# isort: split
from edits import EXPECTED, Edit, scene
from extras import EXTRAS, MASK

MARGIN = 128
Guess = Callable[[int, Tensor, Tensor], Tensor | None]


class History:
    """The passes that ran: step, latent, both velocities, sigma."""

    def __init__(self, steps: int) -> None:
        self.steps, self.drift, self.window = steps, 0.0, 2.0
        self.ran: list[tuple[int, Tensor, Tensor, Tensor]] = []

    def may_guess(self, step: int) -> bool:
        return 0.15 * self.steps <= step < math.floor(0.95 * self.steps)

    def moved_on(self, x: Tensor) -> Tensor:
        _, last_x, last_v, _ = self.ran[-1]
        return x + last_v - last_x

    def easycache(self, step: int, x: Tensor, _sigma: Tensor) -> Tensor | None:
        if not self.may_guess(step):
            return None
        (_, x0, v0, _), (_, x1, v1, _) = self.ran[-2:]
        rate = F.l1_loss(v1[0], v0[0]) / F.l1_loss(x1, x0)
        self.drift += float(rate * F.l1_loss(x, x1) / v1[0].abs().mean())
        if self.drift < 1.2:
            return self.moved_on(x)
        self.drift = 0
        return None

    def dbcache(self, step: int, x: Tensor, _sigma: Tensor) -> Tensor | None:
        if step < 3 or not self.may_guess(step):
            return None
        last = self.ran[-1][1]
        return self.moved_on(x) if F.l1_loss(x, last) / last.abs().mean() < 0.1 else None

    def taylorseer(self, step: int, x: Tensor, _sigma: Tensor) -> Tensor | None:
        if MASK.split(",")[step] == "1":
            return None
        (i0, x0, v0, _), (i1, x1, v1, _) = self.ran[-2:]
        return x + torch.lerp(v0 - x0, v1 - x1, (step - i0) / (i1 - i0))

    def spectrum(self, step: int, x: Tensor, sigma: Tensor) -> Tensor | None:
        if step < 4:
            return None
        if step >= int(0.9 * self.steps) or (step - self.ran[-1][0]) % math.floor(self.window) == 0:
            self.window += 0.5
            return None
        kept = self.ran[-6:]
        images = torch.stack([x - s * v for _, x, v, s in kept]).double()
        basis = np.polynomial.chebyshev.chebvander(np.array([*(k[0] for k in kept), step]) / 25 - 1, 3)
        past, now = torch.tensor(basis[:-1]), torch.tensor(basis[-1])
        fit = torch.linalg.solve(past.T @ past + torch.eye(4), past.T @ images.flatten(1))
        image = 0.4 * (now @ fit).view_as(images[0]) + 0.6 * torch.lerp(images[-2], images[-1], 1.5)
        return (x - image.float()) / sigma


def generate(model: Model, name: str, edit: Edit) -> tuple[Any, int]:
    case = edit.case
    prompts = [model.condition([(text, 1)]) for text in (case.prompt, case.negative_prompt)]
    references = [encode(model, scene(*reference)) for reference in edit.references]
    height, width = case.height // model.cell, case.width // model.cell
    x = torch.randn(model.channels, height, width, generator=torch.Generator().manual_seed(case.seed))
    sigmas = schedule(case, model.shift)
    if edit.init:
        sigmas = sigmas[sigmas <= edit.strength]
        sigmas[0] = edit.strength
        x = torch.lerp(encode(model, scene(*edit.init)), x, sigmas[0])
    left = MARGIN // model.cell if name.startswith("seamless") else 0
    top = left if name == "seamless" else 0

    def wrapped(latent: Tensor) -> Tensor:
        return torch.tensor(np.pad(latent.numpy(), ((0, 0), (top, top), (left, left)), "wrap"))

    history, momentum = History(case.steps), MomentumBuffer(-0.5)
    guess: Guess = getattr(history, name, lambda *_: None)
    for step, sigma in enumerate(sigmas[:-1]):
        both = guess(step, x, sigma)
        if both is None:
            both = torch.stack([velocity(model, references, wrapped(x), sigma, p) for p in prompts])
            both = both[..., top : top + height, left : left + width]
            history.ran.append((step, x, both, sigma))
        scale = [case.cfg_scale, 6, 6, 1][step] if name == "guidance-schedule" else case.cfg_scale
        v = torch.lerp(both[1], both[0], scale)
        if name == "projected":  # the threshold is for a latent of 256 x 256 values
            threshold = 10 * math.sqrt(x.numel()) / 256
            v = normalized_guidance(both[:1], both[1:], scale - 1, momentum, 0.2, threshold, True)[0]
        if name == "image-guidance":
            bare = velocity(model, [], x, sigma, prompts[1])
            v = bare + 2.5 * (both[1] - bare) + scale * (both[0] - both[1])
        x = x + (sigmas[step + 1] - sigma) * v
    corner = (left * model.cell, top * model.cell)
    picture = decode(model, wrapped(x)).crop((*corner, corner[0] + case.width, corner[1] + case.height))
    return picture, len(sigmas) - 1 - len(history.ran)


def schedules() -> dict[str, list[float]]:
    """Five steps for 16 x 16 pixels, with a shift of 1."""
    remaining = 1 - np.arange(5) / 5
    flux = diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)
    flux.set_timesteps(sigmas=remaining, mu=calculate_shift(1, base_shift=0.9, max_shift=2))
    logits = np.clip(scipy.stats.norm.ppf(remaining, 0.5, 1.2), -0.25, 3)
    return {
        "flux base_shift=0.9,max_shift=2": flux.sigmas[:-1].tolist(),
        "beta alpha=2.5,beta=0.4": (
            (np.rint(999 * scipy.stats.beta.ppf(remaining, 2.5, 0.4)) + 1) / 1000
        ).tolist(),
        "logit_normal mu=0.5,std=1.2,logsnr_min=-0.5,logsnr_max=6,resolution_aware=no": scipy.special.expit(
            logits
        ).tolist(),
    }


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    text = Tokenizers()
    models: dict[str, Model] = {"klein": Klein(text), "krea2": Krea2(text)}
    reused = {}
    for name, (edit, _) in EXTRAS.items():
        picture, reused[name] = generate(models[edit.case.family], name, edit)
        picture.save(EXPECTED / f"{name}.png", optimize=True)
    facts = {"passes_reused": reused, "sigmas": schedules()}
    (EXPECTED / "extras.json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    main()
