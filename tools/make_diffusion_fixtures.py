"""Writes tests/sample/diffusion.json: stable-diffusion.cpp's schedules and samplers for Stable Diffusion.

    python tools/make_diffusion_fixtures.py --sd-cpp CHECKOUT

It needs what make_sample_fixtures.py needs, but for ComfyUI and k-diffusion. The noise levels are diffusers'.
"""

import argparse
import ctypes
import json
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import diffusers
import make_sample_fixtures as flow
import numpy as np
import torch
from make_sample_fixtures import CFG, COUNT, SD_CPP_SAMPLERS, SD_CPP_SCHEDULERS, SEED, Case, pointer, rounded

SIGMAS = [14.6, 7.5, 3.9, 2.2, 1, 0.55, 0.2, 0.03, 0]
TABLE_ENDS = {"ays": 0.0291671582, "gits": 0.02916753}  # sd.cpp puts 0 in their place

STUB = flow.SD_CPP_STUB.replace("sd_version_is_sd1(v) false", "sd_version_is_sd1(v) true")
DRIVER = (
    flow.SD_CPP_DRIVER
    + """
extern "C" void diffusion_schedule(int id, int steps, float *levels, float *out) {
    CompVisDenoiser model;
    for (int t = 0; t < TIMESTEPS; t++) model.log_sigmas[t] = std::log(model.sigmas[t] = levels[t]);
    auto sigmas = model.get_sigmas(steps, 0, (scheduler_t)id, VERSION_FLOW);
    std::copy(sigmas.begin(), sigmas.end(), out);
}
extern "C" void diffusion_sample(int id, float eta, int steps, float *sigmas, int seed, int count,
                                 void (*denoise)(float *, float *, float), float *out) {
    auto rng = std::make_shared<MT19937RNG>();
    rng->manual_seed(seed);
    auto model = [&](const sd::Tensor<float> &x, float sigma, int) {
        sd::guidance::GuiderOutput answer{x};
        answer.pred_uncond = x;
        denoise(answer.pred.data(), answer.pred_uncond.data(), sigma);
        return answer;
    };
    auto x = sd::Tensor<float>::randn({count}, rng) * sigmas[0];
    x = sample_k_diffusion((sample_method_t)id, model, x, {sigmas, sigmas + steps + 1}, rng, eta, false, "");
    std::copy_n(x.data(), count, out);
}
"""
)


def levels() -> np.ndarray:
    scheduler = diffusers.EulerDiscreteScheduler(
        beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear"
    )
    return np.ascontiguousarray(scheduler.sigmas.numpy()[-2::-1])


def schedule_cases(sd_cpp: ctypes.CDLL) -> Iterator[Case]:
    """sd.cpp stretches a table over a grid that it sums in f32, which moves even the first sigma by 7e-5.
    So past their lengths, its tables are stretched here, log-linearly as "Align Your Steps" prescribes."""
    table = levels()
    for index, name in enumerate(SD_CPP_SCHEDULERS):
        for steps in (5, 27) if name not in ("ltx2", "logit_normal", "flux2", "flux") else ():
            own = min(steps, {"ays": 10, "gits": 20}.get(name, steps))
            sigmas: np.ndarray = np.zeros(own + 1, np.float32)
            sd_cpp.diffusion_schedule(index, own, pointer(table), pointer(sigmas))
            if own < steps:
                logs = np.log([*sigmas[:-1], TABLE_ENDS[name]], dtype=np.float64)
                places = np.arange(steps) * own / steps
                sigmas = np.append(np.exp(np.interp(places, np.arange(own + 1), logs)), 0)
            yield dict(name=name, source="sd.cpp", steps=steps, values=rounded(sigmas))


@ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_float), ctypes.POINTER(ctypes.c_float), ctypes.c_float)
def denoise(guided: Any, negative: Any, sigma: float) -> None:
    """`wavy_diffusion` of tests/sample/test_expected.c."""
    x = torch.from_numpy(np.ctypeslib.as_array(guided, (COUNT,))).double()
    noises = (flow.velocity(x / math.hypot(1, sigma), sigma / (1 + sigma), prompt) for prompt in (0.3, -0.2))
    conditional, unconditional = (x - sigma * noise for noise in noises)
    np.ctypeslib.as_array(guided, (COUNT,))[:] = unconditional + CFG * (conditional - unconditional)
    np.ctypeslib.as_array(negative, (COUNT,))[:] = unconditional


def sampler_cases(sd_cpp: ctypes.CDLL) -> Iterator[Case]:
    """Not those that differ on purpose."""
    exact = ("euler", "heun", "dpm2", "dpm++2m", "dpm++2mv2", "ipndm", "lcm", "euler_cfg_pp")
    sigmas = np.array(SIGMAS, np.float32)
    for index, name in enumerate(SD_CPP_SAMPLERS):
        if name in ("ipndm_v", "lms", "tcd", "dpm++2m_sde_bt"):
            continue
        for eta in (0,) if name in exact else (1,) if name == "er_sde" else (0, 0.5, 1):
            result: np.ndarray = np.zeros(COUNT, np.float32)
            schedule = (len(SIGMAS) - 1, pointer(sigmas))
            sd_cpp.diffusion_sample(
                index, ctypes.c_float(eta), *schedule, SEED, COUNT, denoise, pointer(result)
            )
            yield dict(name=name, source="sd.cpp", eta=eta, sigmas=SIGMAS, values=rounded(result))


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes tests/sample/diffusion.json.")
    parser.add_argument("--sd-cpp", type=Path, required=True, help="a checkout of stable-diffusion.cpp")
    with tempfile.TemporaryDirectory() as folder:
        sd_cpp = flow.build_sd_cpp(parser.parse_args().sd_cpp, Path(folder), STUB, DRIVER)
        groups = {"schedules": list(schedule_cases(sd_cpp)), "samplers": list(sampler_cases(sd_cpp))}
    parts = [f'"{name}": [\n' + ",\n".join(map(json.dumps, cases)) + "\n]" for name, cases in groups.items()]
    parts.append(f'"levels": {json.dumps(rounded(levels()))}')
    output = Path(__file__).resolve().parents[1] / "tests/sample/diffusion.json"
    output.write_text("{\n" + ",\n".join(parts) + "\n}\n")


if __name__ == "__main__":
    main()
