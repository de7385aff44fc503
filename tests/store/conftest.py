import os
import subprocess

import pytest
from fake_hub import FakeHub


class User:
    """Runs gesso with a home of its own, and with the fake hub as the only one that it knows."""

    def __init__(self, run, bin_dir, home, hub):
        self.run, self.program, self.home, self.started = run, bin_dir / "gesso", home, []
        self.store = home / ".local/share/gesso/models"
        kept = {k: v for k, v in os.environ.items() if k.endswith("SAN_OPTIONS") or k == "LD_LIBRARY_PATH"}
        self.env = {**kept, "HOME": str(home), "HF_ENDPOINT": hub.endpoint}

    def __call__(self, *arguments, env=(), stdin=subprocess.DEVNULL, **options):
        env = self.env | {name: str(value) for name, value in dict(env).items()}
        return self.run("gesso", *arguments, env=env, cwd=self.home, stdin=stdin, **options)

    def start(self, *arguments, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True, **options}
        command = [self.program, *map(str, arguments)]
        self.started.append(subprocess.Popen(command, env=self.env, cwd=self.home, **options))
        return self.started[-1]

    def stored(self):
        return {str(p.relative_to(self.store)): p.read_bytes() for p in self.store.rglob("*") if p.is_file()}


@pytest.fixture
def hub():
    server = FakeHub()
    yield server
    server.close()


@pytest.fixture
def user(run, bin_dir, tmp_path, hub):
    (tmp_path / "home").mkdir()
    user = User(run, bin_dir, tmp_path / "home", hub)
    yield user
    for process in user.started:
        process.kill()
        process.communicate()
