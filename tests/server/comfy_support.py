"""A small ComfyUI folder, graphs for it, and a client of ComfyUI's protocol."""

import io
import json
import uuid

from PIL import Image
from server_support import PATIENCE, until
from websockets.sync.client import connect

PARTS = {"dit": "diffusion_models", "encoder": "text_encoders", "vae": "vae"}


def make_comfyui(root, tiny_anima):
    for part, kind in PARTS.items():
        (root / "models" / kind).mkdir(parents=True)
        (root / "models" / kind / f"{part}.safetensors").symlink_to(tiny_anima / f"{part}.safetensors")
    (root / "input").mkdir()
    return root


def node(kind, **inputs):
    return {"class_type": kind, "inputs": inputs}


def graph(seed=1, text="a fox", steps=2, side=16, save="SaveImage", **sampler):
    sampling = {
        "seed": seed,
        "steps": steps,
        "cfg": 1,
        "sampler_name": "euler",
        "scheduler": "simple",
        "denoise": 1,
    }
    links = {"model": ["1", 0], "positive": ["4", 0], "negative": ["4", 0], "latent_image": ["5", 0]}
    return {
        "1": node("UNETLoader", unet_name="dit.safetensors", weight_dtype="default"),
        "2": node("CLIPLoader", clip_name="encoder.safetensors", type="stable_diffusion"),
        "3": node("VAELoader", vae_name="vae.safetensors"),
        "4": node("CLIPTextEncode", clip=["2", 0], text=text),
        "5": node("EmptyLatentImage", width=side, height=side, batch_size=1),
        "6": node("KSampler", **(sampling | links | sampler)),
        "7": node("VAEDecode", samples=["6", 0], vae=["3", 0]),
        "8": node(save, images=["7", 0], **({"filename_prefix": "fox"} if save == "SaveImage" else {})),
    }


def queue(server, prompt, headers=None, **more):
    answer = server.post("/prompt", {"prompt": prompt, **more}, headers)
    assert answer.status == 200, answer.body
    return answer.json["prompt_id"]


def entry_of(server, prompt_id, headers=None):
    """Waits for the graph's entry in the history."""
    return until(lambda: server.get(f"/history/{prompt_id}", headers).json.get(prompt_id))


def view_path(image):
    return f"/view?filename={image['filename']}&subfolder={image['subfolder']}&type={image['type']}"


def picture_of(server, entry, headers=None):
    assert entry["status"]["status_str"] == "success", entry["status"]
    answer = server.get(view_path(entry["outputs"]["8"]["images"][0]), headers)
    assert answer.status == 200, answer.body
    return Image.open(io.BytesIO(answer.body))


class Listener:
    """A client with a WebSocket."""

    def __init__(self, server, client=None, **options):
        self.server, self.client = server, client or str(uuid.uuid4())
        self.socket = connect(
            f"ws://127.0.0.1:{server.port}/ws?clientId={self.client}", proxy=None, **options
        ).__enter__()
        self.greeting = self.next()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def next(self):
        message = self.socket.recv(PATIENCE)
        return {"type": "binary", "data": message} if isinstance(message, bytes) else json.loads(message)

    def until(self, is_last):
        events = [self.next()]
        while not is_last(events[-1]):
            events.append(self.next())
        return events

    def until_end(self):
        return self.until(lambda event: event["type"] == "executing" and event["data"]["node"] is None)

    def run(self, prompt, **more):
        return queue(self.server, prompt, client_id=self.client, **more), self.until_end()
