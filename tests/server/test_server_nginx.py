"""apps/server/nginx.conf, in front of two servers."""

import contextlib
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from server_support import Client, until

CONFIGURATION = Path(__file__).parents[2] / "apps" / "server" / "nginx.conf"
TINY = {"prompt": "a fox", "width": 16, "height": 16, "seed": 1}


@pytest.fixture
def pair(serve, model_flags, tmp_path):
    flags = (*model_flags("anima"), "--steps", 1, "--cfg-scale", 1)
    servers = {name: serve(*flags, "--instance", name) for name in "ab"}
    with socket.create_server(("127.0.0.1", 0)) as free:
        proxy = Client(free.getsockname()[1])
    text = CONFIGURATION.read_text()
    for theirs, ours in ((1234, proxy), (1235, servers["a"]), (1236, servers["b"])):
        text = text.replace(f":{theirs};", f":{ours.port};")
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
