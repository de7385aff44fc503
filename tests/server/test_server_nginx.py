"""examples/nginx.conf, in front of two servers."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from server_support import Client, until

CONFIGURATION = Path(__file__).parents[2] / "examples" / "nginx.conf"
TINY = {"prompt": "a fox", "width": 16, "height": 16, "seed": 1}


@pytest.fixture
def pair(serve, model_flags, tmp_path):
    flags = (*model_flags("anima"), "--steps", 1, "--cfg-scale", 1)
    servers = {name: serve(*flags, "--instance", name, program="faulty") for name in "ab"}
    with socket.create_server(("127.0.0.1", 0)) as free:
        proxy = Client(free.getsockname()[1])
    ours = {"1234": proxy, "1235": servers["a"], "1236": servers["b"]}  # any other port is a KeyError
    text = re.sub(r"(?<=127\.0\.0\.1:)\d+", lambda port: str(ours[port[0]].port), CONFIGURATION.read_text())
    folders = "".join(
        f"{name}_temp_path {name};" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    whole = (
        f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {folders}\n{text} }}"
    )
    (tmp_path / "nginx.conf").write_text(whole)
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "nginx is missing: run tools/setup.sh --tests"

    def is_up():
        assert nginx.poll() is None
        with contextlib.suppress(ConnectionRefusedError):
            return proxy.get("/health").status == 200

    with subprocess.Popen([program, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            until(is_up)
            yield proxy, servers
        finally:
            nginx.terminate()


def test_job_ids_find_their_process(pair):
    proxy, servers = pair
    urls = [proxy.start(TINY) for _ in range(4)]
    assert {url[-1] for url in urls} == {"a", "b"}
    for url in urls:
        job = proxy.finish(url)
        assert job["status"] == "completed"
        assert proxy.post(f"{url}/cancel").json == servers[url[-1]].get(url).json == job
    assert proxy.get("/health", {"Host": "evil.test"}).status == 403

    servers["a"].stop()
    assert [proxy.post("/v1/images/generations", TINY | {"size": "16x16"}).status for _ in range(2)] == [
        200,
        200,
    ]


def test_full_queues_refuse_only_new_work(pair):
    proxy, servers = pair
    for server in servers.values():
        for _ in range(64):
            server.start(TINY | {"prompt": "hold"})
    assert [proxy.post("/sdcpp/v1/img_gen", TINY).status for _ in range(3)] == [429] * 3
    assert [proxy.get("/health").status for _ in range(2)] == [200] * 2
