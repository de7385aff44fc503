"""Times a warm FLUX.2-klein graph beside the same job through Gesso's own API, and the server's start.

    python bench/server/graphs.py build/bin/gesso COMFYUI DENOISER ENCODER VAE [--side N] [-- server flags]

The three are names of files in that ComfyUI folder. Each time runs from sending the request to holding the
PNG: for the graph that is /prompt, the WebSocket and /view, and for the other one synchronous request.
"""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests/server"))
from comfy_support import Listener, node, view_path  # noqa: E402
from server_support import Server  # noqa: E402

PROMPT, STEPS = "a lighthouse on a cliff, in watercolour", 4


def klein_graph(options, seed):
    size = {"width": options.side, "height": options.side}
    parts = {"noise": ["7", 0], "guider": ["8", 0], "sampler": ["9", 0], "sigmas": ["6", 0]}
    return {
        "1": node("UNETLoader", unet_name=options.denoiser, weight_dtype="default"),
        "2": node("CLIPLoader", clip_name=options.encoder, type="flux2"),
        "3": node("VAELoader", vae_name=options.vae),
        "4": node("CLIPTextEncode", clip=["2", 0], text=PROMPT),
        "5": node("EmptyFlux2LatentImage", batch_size=1, **size),
        "6": node("Flux2Scheduler", steps=STEPS, **size),
        "7": node("RandomNoise", noise_seed=seed),
        "8": node("BasicGuider", model=["1", 0], conditioning=["4", 0]),
        "9": node("KSamplerSelect", sampler_name="euler"),
        "10": node("SamplerCustomAdvanced", latent_image=["5", 0], **parts),
        "11": node("VAEDecode", samples=["10", 0], vae=["3", 0]),
        "12": node("SaveImage", images=["11", 0], filename_prefix="bench"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("program", "folder"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    for name in ("denoiser", "encoder", "vae"):
        parser.add_argument(name)
    parser.add_argument("--side", type=int, default=1024)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("flags", nargs="*")
    options = parser.parse_intermixed_args()

    start = time.perf_counter()
    server = Server([options.program, "serve", "--models-dir", options.folder, *options.flags])
    assert "KSampler" in server.get("/object_info").json
    result = {"first_answer_seconds": time.perf_counter() - start}

    def by_graph(seed):
        _, events = client.run(klein_graph(options, seed))
        (output,) = (event["data"]["output"] for event in events if event["type"] == "executed")
        return server.get(view_path(output["images"][0]))

    def by_request(seed):
        body = {"model": Path(options.denoiser).stem, "prompt": PROMPT, "seed": seed, "steps": STEPS}
        return server.post(
            "/v1/images/generations", body | {"size": f"{options.side}x{options.side}", "cfg_scale": 1}
        )

    times = {by_graph: [], by_request: []}
    try:
        with Listener(server) as client:
            for seed in range(options.repeats + 2):
                for way, seconds in times.items():
                    start = time.perf_counter()
                    answer = way(seed)
                    seconds.append(time.perf_counter() - start)
                    assert answer.status == 200, answer.body
    finally:
        server.stop()
    for way, seconds in times.items():
        result[f"{way.__name__}_ms"] = 1000 * statistics.median(seconds[2:])
    print(json.dumps(result))


if __name__ == "__main__":
    main()
