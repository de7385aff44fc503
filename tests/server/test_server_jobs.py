"""The queue, and a job's life. Prompts such as "hold" and "fail" are commands to faulty.c."""

import json
import re
import signal

import pytest
from server_support import decode, encode, noise, until

TINY = {"prompt": "a fox", "width": 16, "height": 16, "seed": 1}
HOLD = TINY | {"prompt": "hold", "preview": "proj"}
SYNCHRONOUS = ("/sdapi/v1/txt2img", "/v1/images/generations")


@pytest.fixture(scope="module")
def flags(model_flags):
    return [*model_flags("anima"), "--steps", 2, "--cfg-scale", 1, "-W", 16, "-H", 16]


@pytest.fixture(scope="module")
def server(serve_module, flags):
    return serve_module(*flags, program="faulty")


def await_first_step(server):
    until(lambda: server.get("/sdapi/v1/progress").json["state"]["sampling_step"] == 1)


@pytest.fixture
def busy(server):
    """The URL of a job that waits in its first step."""
    url = server.start(HOLD)
    await_first_step(server)
    yield url
    server.post(f"{url}/cancel")
    until(lambda: not (health := server.get("/health").json)["generating"] and not health["queued"])


def test_progress_preview_and_cancelling(server, busy):
    job = server.get(busy).json
    assert (job["status"], job["result"], job["completed"]) == ("generating", None, None)
    assert [job["progress"][key] for key in ("stage", "step", "total_steps", "fraction")] == [
        "sample",
        1,
        2,
        0.5,
    ]
    assert (job["preview"]["step"], decode(job["preview"]["b64_json"]).size) == (1, (2, 2))
    progress = server.get("/sdapi/v1/progress").json
    assert (progress["progress"], progress["current_image"]) == (0.5, job["preview"]["b64_json"])
    assert server.get("/sdapi/v1/progress?skip_current_image=true").json["current_image"] is None
    assert server.post(f"{busy}/cancel").json["cancel_requested"]
    job = server.finish(busy)
    assert (job["status"], job["error"]["code"], job["preview"]) == ("cancelled", "cancelled", None)
    assert server.get("/sdapi/v1/progress").json["progress"] == 0


def test_a_preview_is_encoded_once_and_is_its_own_jobs(server, busy):
    before = server.log().count("encoding 2x2")
    (first,) = {server.get(busy).json["preview"]["b64_json"] for _ in range(3)}
    assert server.log().count("encoding 2x2") <= before + 1
    server.post(f"{busy}/cancel")
    url = server.start(HOLD | {"width": 24})
    preview = until(lambda: server.get(url).json["preview"])
    server.post(f"{url}/cancel")
    assert (decode(first).size, decode(preview["b64_json"]).size) == ((2, 2), (3, 2))


def test_a_masked_area_is_made_at_the_servers_size(server):
    picture = encode(noise(24, 8))
    for only_masked, size in ((True, [16, 16]), (False, [24, 8])):
        body = {"prompt": "a", "init_images": [picture], "mask": picture, "inpaint_full_res": only_masked}
        info = json.loads(server.post("/sdapi/v1/img2img", body).json["info"])
        assert [info["width"], info["height"]] == size


def test_the_queue_is_bounded_and_in_order(server, busy):
    urls = [server.start(TINY) for _ in range(63)]
    for path in ("/sdcpp/v1/img_gen", *SYNCHRONOUS):
        full = server.post(path, TINY)
        assert (full.status, full.headers["Retry-After"]) == (429, "1")
    assert [server.get(url).json["queue_position"] for url in urls] == list(range(1, 64))
    for url in urls[:-1]:
        assert server.post(f"{url}/cancel").json["status"] == "cancelled"
    assert server.get(urls[-1]).json["queue_position"] == 1
    server.post(f"{busy}/cancel")
    done = server.finish(urls[-1])
    assert done["status"] == "completed"
    assert server.post(f"{urls[-1]}/cancel").json == done


def test_a_job_expires_and_is_then_forgotten(server):
    url = server.start(TINY)
    server.finish(url)
    for status in (200, 410, 410, 404):
        assert server.post(SYNCHRONOUS[1], {"prompt": "later"}).status == 200
        assert server.get(url).status == status


def test_what_cannot_fit_is_refused_before_it_is_queued(serve, flags):
    """By an idle server, and by a busy one."""
    server = serve(*flags, "--max-vram", 0.005, program="faulty")
    for _ in range(2):
        answer = server.post("/sdcpp/v1/img_gen", TINY | {"width": 512, "height": 512})
        assert answer.status == 400
        assert re.search(r"512x512 needs up to \d+ MiB on fake0 .* 5 MiB are allowed", answer.json["error"])
        device = server.post("/gesso/v1/plan", TINY).json["devices"][0]
        assert (device["name"], device["total_bytes"]) == ("fake0", 256 << 20)
        assert server.get("/health").json["queued"] == 0
        server.start(HOLD)
        await_first_step(server)


@pytest.mark.parametrize("path", SYNCHRONOUS)
def test_a_job_stops_when_its_client_has_gone(server, path):
    running = server.send("POST", path, HOLD)
    await_first_step(server)
    waiting = server.send("POST", path, HOLD)
    until(lambda: server.get("/health").json["queued"] == 1)
    waiting.close()
    until(lambda: server.get("/health").json["queued"] == 0)
    assert server.get("/health").json["generating"]
    running.close()
    until(lambda: not server.get("/health").json["generating"])


@pytest.mark.parametrize("path, status", [(SYNCHRONOUS[0], 200), (SYNCHRONOUS[1], 400)])
def test_interrupting(server, path, status):
    running = server.send("POST", path, HOLD)
    await_first_step(server)
    assert server.post("/sdapi/v1/interrupt").status == 200
    assert server.receive(running).status == status


def test_a_device_error_fails_only_its_job(server):
    expected = server.generate(TINY)["result"]["images"]
    before = server.metrics()["gesso_device_errors_total"]
    for _ in range(3):
        job = server.generate(TINY | {"prompt": "fail"})
        assert (job["status"], "made to fail" in job["error"]["message"]) == ("failed", True)
        assert server.post(SYNCHRONOUS[1], {"prompt": "fail"}).status == 500
    assert server.generate(TINY)["result"]["images"] == expected
    assert server.metrics()["gesso_device_errors_total"] == before + 6


def test_a_device_that_is_lost_for_good_ends_the_server_after_its_answer(serve, flags):
    server = serve(*flags, program="faulty")
    answer = server.post(SYNCHRONOUS[0], TINY | {"prompt": "lose"})
    assert (answer.status, "made to fail" in answer.json["error"]) == (500, True)
    assert server.post(SYNCHRONOUS[0], TINY).status == 503
    server.stop(status=1)
    assert "the device is lost" in server.log()


def test_sigterm_answers_every_client(serve, flags):
    server = serve(*flags, program="faulty")
    clients = [server.send("POST", path, HOLD) for path in SYNCHRONOUS]
    until(lambda: server.get("/health").json["queued"] == 1)
    await_first_step(server)
    server.process.send_signal(signal.SIGTERM)
    assert [server.receive(client).status for client in clients] == [503, 503]
    assert server.process.wait(60) == 0


def test_weights_and_prompts_stay_warm_until_they_are_unloaded(serve, flags):

    def work(prompt):
        server.generate(TINY | {"prompt": prompt})
        calls, uploads = re.findall(r"fake GPU: (\d+) calls, (\d+) uploads", server.log())[-1]
        return int(calls), int(uploads)

    server = serve(*flags, program="faulty")
    cold, other_prompt, warm = work("a fox"), work("a hen"), work("a fox")
    assert cold[1] > 0 and other_prompt[1] == warm[1] == 0
    assert warm[0] < other_prompt[0]
    for route, loaded in (("unload", False), ("reload", True)):
        assert server.post(f"/sdapi/v1/{route}-checkpoint").status == 200
        assert server.get("/health").json["loaded"] is loaded
    assert work("a fox") == cold


def test_giving_the_device_back(serve, flags):
    """faulty.c aborts if a device is opened while anything of the last one is held."""
    server = serve(*flags, "--idle-release", 0.05, program="faulty")
    results = []
    for _ in range(2):
        until(lambda: not server.get("/health").json["loaded"])
        assert server.post("/gesso/v1/plan", TINY).status == 200
        assert not server.get("/health").json["loaded"]
        results.append(server.generate(TINY)["result"]["images"])
    assert results[0] == results[1]
