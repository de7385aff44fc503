"""Many clients at once, with good, bad, slow, dropped and cancelled requests, on a GPU that fails.

    python tests/server/stress.py build/sanitize/tests/bin/faulty_gesso MODEL --requests 10000 --clients 64

MODEL is the folder anima that tests/e2e/tiny_models.py writes. The run fails if the server
dies or reports to a sanitizer, an answer is not one that the request can have, a picture differs from the
first one of its seed, a job is lost, or memory is still held at the end.
"""

import argparse
import collections
import json
import random
import re
import socket
import struct
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from comfy_support import Listener, entry_of, graph, make_comfyui, picture_of, queue
from server_support import Server, decode, encode, form, noise, to_file, until

NATIVE, A1111, OPENAI = "/sdcpp/v1/img_gen", "/sdapi/v1/txt2img", "/v1/images/generations"
STATUS = (
    "/health",
    "/metrics",
    "/v1/models",
    "/sdcpp/v1/capabilities",
    "/sdapi/v1/options",
    "/sdapi/v1/progress",
    "/queue",
    "/history?max_items=8",
    "/api/jobs?limit=8",
    "/object_info/KSampler",
)
SEEDS = range(3)
START = noise(16, 16)
ODD_VALUES = (None, True, -1, 0, 1.5, 1e300, 2**63 - 1, "", "x", "<lora:../x:1>", [], [[]], {}, {"path": 1})
FIELDS = ("prompt", "width", "seed", "n", "size", "steps", "lora", "hires", "sample_params", "init_image")
FIELDS += ("init_images", "mask", "ref_images", "model", "strength", "output_format", "preview", "image")
FIELDS += ("sampler_name", "enable_hr", "hr_upscaler", "upscaler", "cfg_scale")


def request_bytes(path, body):
    data = json.dumps(body).encode()
    head = (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {len(data)}\r\n\r\n"
    )
    return head.encode() + data


class Storm:
    def __init__(self, server):
        self.server = server
        self.expected = {seed: self.picture(server.generate(self.body(seed))) for seed in SEEDS}
        self.drawn = {
            seed: picture_of(server, entry_of(server, queue(server, graph(seed)))).tobytes() for seed in SEEDS
        }
        self.lock = threading.Lock()
        self.counts = collections.Counter()

    def count(self, what):
        with self.lock:
            self.counts[what] += 1

    @staticmethod
    def body(seed, **more):
        return {"prompt": "a fox", "seed": seed, "width": 16, "height": 16, **more}

    @staticmethod
    def picture(job):
        return decode(job["result"]["images"][0]["b64_json"]).tobytes()

    def check(self, answer, *statuses):
        """Gives whether the answer is the first of those that are possible."""
        assert answer.status in (*statuses, 429), (answer.status, answer.body[:300])
        assert answer.status < 400 or answer.json["error"]
        self.count(f"HTTP {answer.status}")
        return answer.status == statuses[0]

    def run_job(self, body, cancel_after=None):
        answer = self.server.post(NATIVE, body)
        if not self.check(answer, 202):
            return None
        url = answer.json["poll_url"]
        if cancel_after is not None:
            time.sleep(cancel_after)
            assert self.server.post(f"{url}/cancel").status == 200
        while (job := self.server.get(url).json)["status"] in ("queued", "generating"):
            time.sleep(0.01 * (1 + job["queue_position"]))
        self.count(f"polled job {job['status']}")
        return job

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.server.port), timeout=120)

    # ---- Kinds of request ----

    def polled(self, draw):
        seed = draw.choice(SEEDS)
        job = self.run_job(self.body(seed, preview="proj"))
        assert not job or self.picture(job) == self.expected[seed], job

    def synchronous(self, draw):
        seed, path = draw.choice(SEEDS), draw.choice((A1111, OPENAI))
        answer = self.server.post(path, self.body(seed))
        if self.check(answer, 200):
            text = answer.json["images"][0] if path == A1111 else answer.json["data"][0]["b64_json"]
            assert decode(text).tobytes() == self.expected[seed]

    def edit(self, draw):
        body, headers = form([("prompt", "a hen"), ("image", to_file(noise(draw.choice((8, 24)), 16)))])
        self.check(self.server.post("/v1/images/edits", body, headers), 200)

    def cancelled(self, draw):
        job = self.run_job(self.body(0, prompt="hold", preview="proj"), draw.random() * 0.3)
        assert not job or job["status"] == "cancelled", job

    def faulted(self, draw):
        job = self.run_job(self.body(0, prompt=f"fault {draw.randrange(1, 400)}"))
        assert not job or job["status"] == "completed" or "made to fail" in job["error"]["message"], job

    def malformed(self, draw):
        path = draw.choice((A1111, OPENAI, "/sdapi/v1/img2img", "/gesso/v1/plan", "/sdcpp/v1/upscale"))
        body = self.body(0, init_images=[encode(START)]) | {
            name: draw.choice(ODD_VALUES) for name in draw.sample(FIELDS, 4)
        }
        self.check(self.server.post(path, body), 400, 200)

    def mangled(self, draw):
        """Bytes change in a picture, in a form or in the whole request."""

        def mangle(data):
            data = bytearray(data)
            for _ in range(draw.randrange(1, 4)):
                data[draw.randrange(len(data))] = draw.randrange(256)
            return bytes(data)

        picture = to_file(START, draw.choice(("PNG", "WEBP")))
        body, headers = form([("prompt", "a"), ("size", "16x16"), ("image", mangle(picture))])
        if draw.random() < 0.6:
            self.check(self.server.post("/v1/images/edits", mangle(body), headers), 400, 200)
            return
        with self.connect() as connection:
            connection.sendall(mangle(request_bytes("/gesso/v1/plan", self.body(0))))
            connection.shutdown(socket.SHUT_WR)
            connection.recv(4096)

    def oversized(self, draw):
        if draw.random() < 0.5:
            self.check(
                self.server.post(NATIVE, headers={"Content-Length": str(draw.randrange(2**26 + 1, 2**62))}),
                413,
            )
        else:
            bodies = (
                b"[" * 10**5,
                {"width": 10**6},
                {"ref_images": [encode(START)] * 17},
                b"1," * 10**5 + b"1,",
            )
            self.check(self.server.post(NATIVE, draw.choice(bodies)), 400)

    def slow(self, draw):
        data = request_bytes("/gesso/v1/plan", self.body(0))
        with self.connect() as connection:
            for at in range(0, len(data), 32):
                connection.sendall(data[at : at + 32])
                time.sleep(draw.random() * 0.05)
            assert connection.recv(4096).startswith(b"HTTP/1.1 200 ")

    def dropped(self, draw):
        """Were the job not cancelled, it would hold the queue for ever."""
        data = request_bytes(draw.choice((A1111, OPENAI)), self.body(0, prompt="hold"))
        with self.connect() as connection:
            connection.sendall(data[: draw.choice((draw.randrange(len(data)), len(data)))])
            time.sleep(draw.random() * 0.1)
            if draw.random() < 0.5:  # a reset
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def status(self, draw):
        self.check(self.server.get(draw.choice(STATUS)), 200)

    def unload(self, draw):
        self.check(self.server.post("/sdapi/v1/unload-checkpoint"), 200)

    def graph(self, draw):
        seed = draw.choice(SEEDS)
        with Listener(self.server) as client:
            prompt_id, _ = client.run(graph(seed), front=draw.random() < 0.2)
        entry = self.server.get(f"/history/{prompt_id}").json[prompt_id]
        assert picture_of(self.server, entry).tobytes() == self.drawn[seed]

    def abandoned_graph(self, draw):
        """Its socket is reset, and it may be cancelled."""
        client = Listener(self.server)
        prompt_id = queue(
            self.server, graph(draw.randrange(2**64), save="PreviewImage"), client_id=client.client
        )
        client.socket.socket.shutdown(socket.SHUT_RDWR)
        if draw.random() < 0.7:
            self.check(self.server.post(f"/api/jobs/{prompt_id}/cancel"), 200)

    def malformed_graph(self, draw):
        prompt = graph()
        inputs = prompt[draw.choice(list(prompt))]["inputs"]
        inputs[draw.choice(list(inputs))] = draw.choice((*ODD_VALUES, ["7", 0], ["9", 0], ["1", 9]))
        self.check(self.server.post("/prompt", {"prompt": prompt}), 400, 200)

    WEIGHTS = {polled: 12, synchronous: 12, edit: 3, cancelled: 10, faulted: 4, malformed: 14, mangled: 10}
    WEIGHTS |= {oversized: 6, slow: 4, dropped: 10, status: 14, unload: 1}
    WEIGHTS |= {graph: 10, abandoned_graph: 4, malformed_graph: 6}

    def one(self, seed):
        draw = random.Random(seed)
        (kind,) = draw.choices(list(self.WEIGHTS), list(self.WEIGHTS.values()))
        self.count(kind.__name__)
        kind(self, draw)


def resident_mib(server):
    return (
        int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) / 1024
    )


def run(server, requests, clients, rounds=1, seed=0):
    """Gives the counts, and the server's memory in MiB after each round."""
    storm, memory = Storm(server), []
    for first in range(rounds):
        with ThreadPoolExecutor(clients) as pool:
            try:
                list(pool.map(storm.one, [f"{seed} {i}" for i in range(first, requests, rounds)]))
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
        idle = ("gesso_jobs_queued", "gesso_jobs_generating", "gesso_held_bytes")
        until(lambda idle=idle: not any(map(server.metrics().get, idle)))
        assert storm.picture(server.generate(storm.body(0))) == storm.expected[0]
        assert server.metrics()["gesso_jobs_kept"] <= 1024 + 1
        memory.append(resident_mib(server))
    storm.counts["device errors"] = int(server.metrics()["gesso_device_errors_total"])
    return storm.counts, memory


def command(model, folder):
    return [
        model,
        "--models-dir",
        make_comfyui(Path(folder), model),
        "-t",
        1,
        "--steps",
        2,
        "--cfg-scale",
        1,
        "-W",
        16,
        "-H",
        16,
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("program", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--requests", type=int, default=10000)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--most-growth", type=float, help="MiB that memory may gain over the second half")
    options = parser.parse_args()
    folder = tempfile.TemporaryDirectory()
    server = Server([options.program.resolve(), "serve", *command(options.model.resolve(), folder.name)])
    try:
        counts, memory = run(server, options.requests, options.clients, 10, options.seed)
    finally:
        server.stop()
    print(*(f"{count:6} {name}" for name, count in sorted(counts.items())), sep="\n")
    print("MiB after each tenth:", *(f"{mib:.1f}" for mib in memory))
    assert options.most_growth is None or max(memory[5:]) - max(memory[:5]) <= options.most_growth


if __name__ == "__main__":
    main()
