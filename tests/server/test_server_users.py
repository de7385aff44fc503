"""--api-keys: users take turns, have a cap, and see only their own work."""

import re

import pytest
from comfy_support import Listener, entry_of, graph, picture_of, queue, view_path
from server_support import Client, until

KEYS = {"first": "key-of-the-first", "second": "key:of-the-second"}
JOB = {"prompt": "a fox", "width": 16, "height": 16, "sample_params": {"sample_steps": 2}}


class User(Client):
    def __init__(self, server, name):
        super().__init__(server.port)
        self.key = {"Authorization": f"Bearer {KEYS[name]}"}

    def send(self, method, path, body=None, headers=None):
        return super().send(method, path, body, self.key | (headers or {}))


@pytest.fixture
def start(serve, tmp_path):
    keys = tmp_path / "keys"
    keys.write_text(f"\ufeff# the team\r\nfirst {KEYS['first']}\r\n\r\nsecond:{KEYS['second']}\r\n")

    def start_server(*flags):
        server = serve("--api-keys", keys, "--output-dir", tmp_path / "out", *flags, program="faulty")
        return server, User(server, "first"), User(server, "second")

    return start_server


def hold(user):
    url = user.start(JOB | {"prompt": "hold"})
    until(lambda: (user.get(url).json["progress"] or {}).get("step"))
    return url


def test_users_take_turns_within_a_cap(start, model_flags):
    _, first, second = start(*model_flags("anima"), "--user-jobs", 4)
    held = hold(first)
    theirs = [first.start(JOB) for _ in range(3)]
    refusal = first.post("/sdcpp/v1/img_gen", JOB)
    assert refusal.status == 429 and "limit for one user" in refusal.json["error"]
    late = [second.start(JOB) for _ in range(2)]
    assert [second.get(url).json["queue_position"] for url in late] == [1, 3]
    assert [first.get(url).json["queue_position"] for url in theirs] == [2, 4, 5]
    first.post(f"{held}/cancel")
    assert first.finish(theirs[-1])["status"] == "completed"


def test_nobody_sees_or_cancels_anothers_job(start, model_flags, tmp_path):
    flags = model_flags("anima")
    server, first, second = start(*flags)
    done = first.generate(JOB | {"save": True})["id"]
    held = hold(first)
    assert server.get(held).status == 401
    for path in (held, f"/sdcpp/v1/jobs/{done}", f"/gesso/v1/saved/{done}"):
        assert (first.get(path).status, second.get(path).status) == (200, 404)
    assert second.post(f"{held}/cancel").status == 404
    assert second.get("/sdapi/v1/progress").json["state"]["job"] == ""
    second.post("/sdapi/v1/interrupt")
    assert not first.get(held).json["cancel_requested"]
    assert (tmp_path / "out/first" / f"{done}_0.png").exists()
    server.stop()

    _, first, second = start(*flags)
    for path in (held, f"/sdcpp/v1/jobs/{done}"):
        assert (second.get(path).status, first.get(path).status) == (404, 200)


def test_options_are_each_users_own(start, tiny_models):
    _, first, second = start("--models-dir", tiny_models, "--cfg-scale", 1)
    first.post("/sdapi/v1/options", {"sd_model_checkpoint": "krea2", "samples_format": "jpg"})
    assert [user.generate(JOB)["model"] for user in (first, second)] == ["krea2", "anima"]
    assert [user.get("/sdapi/v1/options").json["samples_format"] for user in (first, second)] == [
        "jpg",
        "png",
    ]


def test_comfyuis_routes_are_private_too(start, comfyui):
    server, first, second = start("--models-dir", comfyui)
    with Listener(server, "same", additional_headers=second.key) as listener:
        entry = entry_of(first, done := queue(first, graph(), client_id="same"))
        assert picture_of(first, entry).size == (16, 16)
        image = entry["outputs"]["8"]["images"][0]
        assert second.get(view_path(image)).status == 404
        assert second.get(view_path(image | {"subfolder": "../first"})).status == 400
        assert second.get("/history").json == {} and second.get(f"/api/jobs/{done}").status == 404
        first.post("/userdata/a.json", b"{}")
        assert second.get("/userdata/a.json").status == 404

        running = queue(first, graph(steps=1000, side=256))
        waiting = queue(first, graph(2))
        assert second.get("/queue").json == {"queue_running": [], "queue_pending": []}
        for path, body in (
            ("/interrupt", None),
            ("/queue", {"clear": True}),
            (f"/api/jobs/{running}/cancel", None),
        ):
            second.post(path, body)
        assert [[item[1] for item in items] for items in first.get("/queue").json.values()] == [
            [running],
            [waiting],
        ]
        listener.socket.send('{"type": "feature_flags"}')
        assert listener.next()["type"] == "feature_flags"  # and nothing before it


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "names no user"),
        ("a-secret-without-a-name", "line 1: it needs a name"),
        ("../a long-enough", "it needs a name"),
        ("a short", "at least 8"),
        ("a long-enough\nA another-one", "line 2: an earlier line"),
        ("a long-enough\nb long-enough", "same name or key"),
    ],
)
def test_a_bad_file_of_keys_is_refused_without_quoting_it(run, tmp_path, text, cause):
    (tmp_path / "keys").write_text(text)
    message = run("gesso", "serve", "demo", "--api-keys", tmp_path / "keys", status=1).stderr
    assert cause in message and "secret" not in message and "long-enough" not in message


def test_the_log_has_the_time(serve):
    lines = serve("demo").log().splitlines()
    assert lines and all(re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d ", line) for line in lines)
