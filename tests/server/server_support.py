"""A running server and a small client for it, shared by the tests and by stress.py."""

import base64
import http.client
import io
import json
import os
import random
import re
import shutil
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass

from PIL import Image

SANITIZER_REPORT = re.compile(r"Sanitizer|: runtime error: ")
PATIENCE = 120  # seconds; only a hang takes so long
FINISHED = ("completed", "failed", "cancelled")


def to_file(image, format="PNG", **options):
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream.getvalue()


def encode(image, format="PNG", **options):
    return base64.b64encode(to_file(image, format, **options)).decode()


def decode(text):
    image = Image.open(io.BytesIO(base64.b64decode(text, validate=True)))
    image.load()
    return image


def noise(width, height, seed=0):
    return Image.frombytes("RGB", (width, height), random.Random(seed).randbytes(3 * width * height))


def form(parts):
    """The body and headers of a multipart form. `parts` are pairs; bytes are sent as files."""
    body = b""
    for name, value in parts:
        is_file = isinstance(value, bytes)
        head = f'Content-Disposition: form-data; name="{name}"' + '; filename="a.png"' * is_file
        body += f"--edge\r\n{head}\r\n\r\n".encode() + (value if is_file else str(value).encode()) + b"\r\n"
    return body + b"--edge--\r\n", {"Content-Type": "multipart/form-data; boundary=edge"}


def until(condition):
    """Polls for a true value, and gives it."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def chromium(window_size):
    """A browser that can reach only this machine."""
    from selenium import webdriver

    driver_path = shutil.which("chromedriver")  # without it, selenium would try to download one
    assert driver_path, "install the package chromium-driver"
    options = webdriver.ChromeOptions()
    for flag in (
        "headless",
        "no-sandbox",
        "disable-gpu",
        "disable-dev-shm-usage",
        f"window-size={window_size}",
    ):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    return webdriver.Chrome(options, webdriver.ChromeService(driver_path))


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Client:
    def __init__(self, port):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"

    def send(self, method, path, body=None, headers=None):
        """Gives the connection, whose answer is not yet read."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        headers = dict(headers or {})
        if isinstance(body, (dict, list)):
            body = json.dumps(body).encode()
            headers.setdefault("Content-Type", "application/json")
        connection.request(method, path, body, headers)
        return connection

    @staticmethod
    def receive(connection):
        try:
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())
        finally:
            connection.close()

    def request(self, method, path, body=None, headers=None):
        return self.receive(self.send(method, path, body, headers))

    def get(self, path, headers=None):
        return self.request("GET", path, None, headers)

    def post(self, path, body=None, headers=None):
        return self.request("POST", path, body, headers)

    def start(self, body):
        """Gives the URL of a new job."""
        answer = self.post("/sdcpp/v1/img_gen", body)
        assert answer.status == 202, answer.body
        return answer.json["poll_url"]

    def finish(self, url):
        return until(lambda: (job := self.get(url).json)["status"] in FINISHED and job)

    def generate(self, body):
        return self.finish(self.start(body))

    def metrics(self):
        lines = self.get("/metrics").body.decode().splitlines()
        return {name: float(value) for name, value in (line.split() for line in lines if line[0] != "#")}


class Server(Client):
    """Listens on the loopback address, by default on a free port."""

    def __init__(self, command, env=None, port=0, cwd=None):
        self.folder = tempfile.TemporaryDirectory()
        self.log_path = os.path.join(self.folder.name, "log")
        self.text = None
        inherited = {name: value for name, value in os.environ.items() if name != "GESSO_API_KEY"}
        with open(self.log_path, "wb") as log:
            self.process = subprocess.Popen(
                [*map(str, command), "--listen-port", str(port)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=cwd or self.folder.name,
                env=inherited | (env or {}),
            )
        pattern = re.compile(r"listening on: http://127(?:\.0\.0)?\.1:(\d+)\n")
        until(lambda: pattern.search(self.log()) or self.process.poll() is not None)
        assert self.process.poll() is None, self.log()
        super().__init__(int(pattern.search(self.log())[1]))

    def log(self):
        if self.text is not None:
            return self.text
        with open(self.log_path, "rb") as log:
            return log.read().decode(errors="replace")

    def stop(self, status=0):
        """Sends SIGTERM, unless another status than 0 is expected, and checks how the process ends."""
        if self.text is not None:
            return
        try:
            if status == 0:
                self.process.send_signal(signal.SIGTERM)
            self.process.wait(PATIENCE)
        finally:
            self.process.kill()
            self.text = self.log()
            self.folder.cleanup()
        report = SANITIZER_REPORT.search(self.text)
        assert not report, self.text[max(report.start() - 200, 0) :][:6000]
        assert self.process.returncode == status, self.text[-3000:]
