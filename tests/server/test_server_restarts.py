"""What was accepted outlasts the server. GESSO_KILLS sets how often the last test kills it."""

import json
import os
import random
import resource
import signal
import threading
import time
from http.client import HTTPException

import pytest
from comfy_support import entry_of, graph, picture_of, queue
from PIL import Image
from server_support import decode, encode, noise, until

KILLS = int(os.environ.get("GESSO_KILLS", 12))


def job(seed, **more):
    return {
        "prompt": "a fox",
        "seed": seed,
        "width": 16,
        "height": 16,
        "sample_params": {"sample_steps": 2},
        **more,
    }


def pixels(answer):
    assert answer["status"] == "completed", answer
    return [decode(image["b64_json"]).tobytes() for image in answer["result"]["images"]]


def kill(server):
    server.process.kill()
    server.stop(-signal.SIGKILL)


@pytest.fixture
def start(serve, model_flags, comfyui, tmp_path):
    flags = ("--models-dir", comfyui, "--output-dir", tmp_path / "out", "--cfg-scale", 1)
    return lambda *more, family="anima", **options: serve(*model_flags(family), *flags, *more, **options)


@pytest.mark.parametrize("stop", [kill, lambda server: server.stop()], ids=["kill", "term"])
def test_jobs_and_results_outlast_the_server(start, stop):
    server = start(program="faulty")
    edit = job(-1, init_image=encode(noise(16, 16)))
    unfetched, graph_done = server.start(job(1)), queue(server, graph(1))
    picture = picture_of(server, entry_of(server, graph_done)).tobytes()
    running = server.start(job(2, prompt="hold"))
    until(lambda: server.get(running).json["status"] == "generating")
    waiting, cancelled, graph_waiting = server.start(edit), server.start(job(3)), queue(server, graph(1))
    seed = server.get(waiting).json["seed"]
    server.post(f"{cancelled}/cancel")
    stop(server)

    server = start()
    assert pixels(server.get(unfetched).json) == pixels(server.generate(job(1)))
    assert pixels(server.finish(running)) == pixels(server.generate(job(2, prompt="hold")))
    assert pixels(server.finish(waiting)) == pixels(server.generate(edit | {"seed": seed}))
    assert server.get(cancelled).json["status"] == "cancelled"
    assert list(server.get("/history").json) == [graph_done, graph_waiting]
    assert picture_of(server, entry_of(server, graph_waiting)).tobytes() == picture


def test_jobs_of_a_second_server_are_taken_over(start):
    first, second = start(program="faulty"), start(program="faulty")
    first.finish(first.start(job(1)))
    url = second.start(job(2, prompt="hold"))
    third = start()
    assert third.get(url).status == 404
    for server in (first, second, third):
        kill(server)
    assert pixels(start().finish(url))


def test_a_late_result_can_be_fetched_twice(start, tmp_path):
    server = start()
    url = server.start(job(1))
    (result,) = until(lambda: list(tmp_path.glob("out/.queue/0/*.done")))
    server.stop()
    os.utime(result, (time.time() - 3600,) * 2)
    server = start()
    picture = pixels(server.get(url).json)
    server.stop()
    assert pixels(start().get(url).json) == picture


def test_more_jobs_than_the_queue_holds_wait_for_the_next_start(start, tmp_path):
    server = start(program="faulty")
    url = server.start(job(1, prompt="hold"))
    kill(server)
    (path,) = tmp_path.glob("out/.queue/0/*.job")
    name = url.rsplit("/", 1)[1]
    for number in range(1, 65):
        copy = path.with_name(f"{int(path.stem) + number:020}.job")
        copy.write_text(path.read_text().replace(name, f"job_{number}"))
    last = url.replace(name, "job_64")
    server = start(program="faulty")
    assert server.post(f"{last}/cancel").status == 404 and "the queue is full" in server.log()
    server.post(f"{url}/cancel")
    until(lambda: not path.exists())
    kill(server)
    assert start(program="faulty").get(last).json["status"] == "queued"


def test_a_job_never_runs_on_another_model(start, serve, tmp_path):
    server = start(program="faulty")
    url = server.start(job(1, prompt="hold"))
    kill(server)
    answer = serve("demo", "--output-dir", tmp_path / "out").finish(url)
    assert answer["status"] == "failed" and "without the job's model, 'dit'" in answer["error"]["message"]


def test_a_job_that_keeps_ending_the_server_is_given_up(start):
    server = start(program="faulty")
    url = server.start(job(1, prompt="hold"))
    for _ in range(10):
        until(lambda server=server: (server.get(url).json["progress"] or {}).get("step"))
        kill(server)
        server = start(program="faulty")
    assert "stopped 10 times" in server.finish(url)["error"]["message"]


def test_two_servers_on_one_folder_keep_apart(start):
    first = start(program="faulty")
    url = first.start(job(1, prompt="hold"))
    second = start()
    assert second.get(url).status == 404 and pixels(second.generate(job(1)))


def test_a_damaged_file_stays_and_stops_nothing(start, tmp_path):
    folder = tmp_path / "out/.queue/0"
    folder.mkdir(parents=True)
    names = {"1.job": "{", "2.job": json.dumps({"format": 2}) + "\n{}", "a..entry": "["}
    for name, text in names.items():
        (folder / name).write_text(text)
    server = start()
    assert pixels(server.generate(job(1))) and "another version of Gesso" in server.log()
    assert all((folder / name).exists() for name in names)


def test_a_job_that_cannot_be_kept_is_not_accepted(start, tmp_path):
    server = start()
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1 << 16, 1 << 16))
    answer = server.post("/sdcpp/v1/img_gen", job(1, init_image=encode(noise(256, 256))))
    assert answer.status == 507 and "the job is not accepted" in answer.json["error"]
    assert [path.name for path in (tmp_path / "out/.queue/0").iterdir()] == ["lock"]
    assert pixels(server.generate(job(1)))


def test_nothing_is_kept_where_nothing_is_saved(serve):
    for server in (serve("demo", "--output-dir", ""), serve("-m", "demo", program="sd-server")):
        assert pixels(server.generate(job(1, width=64, height=64)))
        assert os.listdir(server.folder.name) == ["log"]


def test_kills_under_load_lose_nothing(start, tmp_path):
    draw, jobs, graphs = random.Random(0), {}, {}

    def submit(server, seed):
        try:
            for _ in range(4):
                answer = server.post("/sdcpp/v1/img_gen", job(seed, save=True, batch_count=2))
                if answer.status == 202:
                    jobs[answer.json["id"]] = seed
                answer = server.post("/prompt", {"prompt": graph(seed)})
                if answer.status == 200:
                    graphs[answer.json["prompt_id"]] = seed
        except (OSError, HTTPException):
            pass

    for _ in range(KILLS):
        server = start()
        clients = [threading.Thread(target=submit, args=(server, seed)) for seed in range(2)]
        for client in clients:
            client.start()
        time.sleep(draw.random() * 0.4)
        kill(server)
        for client in clients:
            client.join()

    server = start()
    until(lambda: not (health := server.get("/health").json)["queued"] and not health["generating"])
    expected = [pixels(server.generate(job(seed, batch_count=2))) for seed in range(2)]
    for name, seed in jobs.items():
        assert pixels(server.get(f"/sdcpp/v1/jobs/{name}").json) == expected[seed]
        saved = sorted((tmp_path / "out").glob(f"{name}_*"))
        assert [Image.open(path).tobytes() for path in saved] == expected[seed]
    expected = [
        picture_of(server, entry_of(server, queue(server, graph(seed)))).tobytes() for seed in range(2)
    ]
    for name, seed in graphs.items():
        assert picture_of(server, server.get(f"/history/{name}").json[name]).tobytes() == expected[seed]
    for path in (tmp_path / "out").iterdir():
        if path.is_file():
            Image.open(path).load()
    assert jobs and graphs and "left as it is" not in server.log()
    print(f"{KILLS} kills: {len(jobs)} jobs and {len(graphs)} graphs were accepted")
