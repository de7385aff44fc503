"""Starts a server, and times edits at changing sizes, warm requests, and status routes while it generates.

    python bench/server/edits.py [options] -- build/bin/sd-server --diffusion-model ... --cfg-scale 1.0

It adds --listen-port 0 to the command. A request's cost above its device time is its time at the client, from
sending it to holding the whole answer, less the encode, sample and decode stages. Its Server-Timing header
gives those. Planning, reserving memory, the PNG and HTTP all count as cost.
"""

import argparse
import base64
import http.client
import io
import json
import random
import re
import statistics
import subprocess
import tempfile
import time

from PIL import Image

STATUS = ("/health", "/v1/models", "/sdapi/v1/options", "/sdapi/v1/progress", "/sdcpp/v1/capabilities")
PROMPT = "a lighthouse on a cliff, in watercolour"


def call(port, path, body=None):
    """Gives the answer, its seconds, and those of its stages."""
    data = None if body is None else json.dumps(body).encode()
    start = time.perf_counter()
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=600)
    connection.request("GET" if body is None else "POST", path, data)
    response = connection.getresponse()
    answer = response.read()
    seconds = time.perf_counter() - start
    connection.close()
    if response.status >= 400:
        raise SystemExit(f"{path}: {response.status} {answer.decode()}")
    stages = re.findall(r"(\w+);dur=([\d.]+)", response.getheader("Server-Timing", ""))
    return json.loads(answer), seconds, {name: float(ms) / 1000 for name, ms in stages}


def run_job(port, body, waits):
    """Gives the result. `waits` gains the times of the status routes meanwhile."""
    url = call(port, "/sdcpp/v1/img_gen", body)[0]["poll_url"]
    while True:
        job, seconds, _ = call(port, url)
        if job["error"]:
            raise SystemExit(job["error"]["message"])
        if job["result"]:
            return job["result"]
        waits += [seconds, call(port, STATUS[len(waits) // 2 % len(STATUS)])[1]]
        time.sleep(0.01)


def picture(width, height, seed):
    coarse = Image.frombytes("RGB", (8, 8), random.Random(seed).randbytes(192))
    stream = io.BytesIO()
    coarse.resize((width, height), Image.Resampling.BICUBIC).save(stream, "PNG", compress_level=1)
    return base64.b64encode(stream.getvalue()).decode()


def edit(port, options, waits):
    draw, times = random.Random(1), []
    for i in range(options.edits):
        width, height = (16 * draw.randint(options.edit_side // 40, options.edit_side // 16) for _ in "wh")
        body = {"prompt": f"{PROMPT}, take {i}", "ref_images": [picture(width, height, i)], "seed": i}
        start = time.perf_counter()
        result = run_job(port, body | {"width": width, "height": height, **options.sampling}, waits)
        times.append(time.perf_counter() - start)
        size = Image.open(io.BytesIO(base64.b64decode(result["images"][0]["b64_json"]))).size
        if size != (width, height):
            raise SystemExit(f"edit {i}: {size} for {width}x{height}")
        print(f"edit {i + 1:2}: {width}x{height} in {times[-1]:.2f} s", flush=True)
    if times:
        print(f"{len(times)} edits in {sum(times):.1f} s")


def warm(port, options):
    side, rows = options.side, []
    body = {"prompt": PROMPT, "size": f"{side}x{side}", "steps": options.steps}
    call(port, "/v1/images/generations", body)
    for seed in range(options.repeats):
        answer, seconds, stages = call(port, "/v1/images/generations", body | {"seed": seed})
        device = stages["encode"] + stages["sample"] + stages["decode"]
        rows.append((seconds, device, stages["load"], seconds - device))
    whole, device, load, cost = (1000 * statistics.median(column) for column in zip(*rows, strict=True))
    kib = len(answer["data"][0]["b64_json"]) * 3 / 4 / 1024
    print(f"warm {side}x{side}, medians of {len(rows)}: request {whole:.0f} ms, device {device:.0f} ms")
    print(f"cost above device time {cost:.0f} ms (reserving memory {load:.0f} ms; a PNG of {kib:.0f} KiB)")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--edits", type=int, default=20)
    parser.add_argument("--edit-side", type=int, default=768, help="the longest; the shortest is 0.4 of it")
    parser.add_argument("--repeats", type=int, default=5, help="of the warm request; 0 for none")
    parser.add_argument("--side", type=int, default=1024, help="of the warm request")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    options.sampling = {"sample_params": {"sample_steps": options.steps}}
    with (
        tempfile.NamedTemporaryFile("r", errors="replace") as log,
        open(log.name, "ab") as output,
        subprocess.Popen([*options.command, "--listen-port", "0"], stdout=output, stderr=output) as server,
    ):
        try:
            text, waits = "", []
            while not (found := re.search(r"listening on: http://.*:(\d+)\n", text)):
                time.sleep(0.02)
                ended = server.poll() is not None
                text += log.read()
                if ended:
                    raise SystemExit(text)
            edit(int(found[1]), options, waits)
            if options.repeats:
                warm(int(found[1]), options)
        finally:
            server.terminate()
    if waits:
        median, most = 1000 * statistics.median(waits), 1000 * max(waits)
        print(f"{len(waits)} status answers while generating: median {median:.1f} ms, slowest {most:.1f} ms")
    print(f"the server ended with status {server.returncode}")


if __name__ == "__main__":
    main()
