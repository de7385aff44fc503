"""CUDA on a machine that has only a driver, with mocks of PyPI and of NVIDIA's libraries."""

import fcntl
import hashlib
import io
import json
import os
import re
import subprocess
import zipfile
from pathlib import Path

import pytest
from store.fake_hub import FakeHub, answer, drop

ROOT = Path(__file__).resolve().parents[2]


def pinned(major) -> dict[str, list[tuple[str, str]]]:
    """The entries and names of each real wheel for Linux on x86-64."""
    rows = (
        (ROOT / f"apps/download/wheels_{major}.inc").read_text().split("#endif")[0].split('{"packages/')[1:]
    )
    return {re.search(r'"(\S+\.whl)"', row)[1]: re.findall(r'\{"(\S+)", "(\S+)", \d+\}', row) for row in rows}


class Machine:
    """A user's home, and a PyPI whose wheels have the real names. Each of their files holds `content`."""

    def __init__(self, run, home, content):
        self.run, self.home, self.pypi, self.content = run, home, FakeHub(), content
        self.publish(13)
        self.env = {name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")}
        self.env |= {"HOME": str(home), "GESSO_PYPI": self.pypi.storage, "HF_TOKEN": "secret"}

    def publish(self, major):
        content = self.content
        self.folder = self.home / f".local/share/gesso/cuda-{major}"
        self.expected = {name: content for members in pinned(major).values() for _, name in members}
        self.table = []
        for wheel, members in pinned(major).items():
            data = io.BytesIO()
            with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
                for entry in ["../unwanted", *dict(members)]:
                    archive.writestr(entry, content)
            self.pypi.files[f"packages/{wheel}"] = data = data.getvalue()
            sized = [[*member, len(content)] for member in members]
            self.table.append([f"packages/{wheel}", hashlib.sha256(data).hexdigest(), len(data), sized])

    def __call__(self, *arguments, status=0, **env):
        env = self.env | {"MOCK_WHEELS": json.dumps(self.table)} | {k: str(v) for k, v in env.items()}
        return self.run("../tests/bin/mocked_gesso", *arguments, status=status, env=env, cwd=self.home)

    def unpacked(self):
        return {path.name: path.read_bytes() for path in self.folder.iterdir() if path.name != ".lock"}

    def devices(self, **env):
        listing = json.loads(self("devices", "--json", **env).stdout)
        return {d["name"]: d["description"] for d in listing["devices"]} | {
            d["backend"]: d["reason"] for d in listing["absent"]
        }


@pytest.fixture
def machine(run, tmp_path):
    made = Machine(run, tmp_path, hashlib.shake_128(b"library").digest(300_000))
    yield made
    made.pypi.close()


@pytest.fixture
def with_driver(run, bin_dir, tmp_path):
    """A broken file of their name hides this machine's own libraries."""
    mock = bin_dir.parent / "tests/bin/libmock_nvidia.so"
    if not mock.exists():
        pytest.skip("this build has no CUDA")
    made = Machine(run, tmp_path, mock.read_bytes())
    (tmp_path / "system").mkdir()
    (tmp_path / "system/libcuda.so.1").symlink_to(mock)
    (tmp_path / "system/libnvidia-ml.so.1").symlink_to(mock)
    for name in ("libcublasLt.so.12", "libcublasLt.so.13", "libcudnn_graph.so.9"):
        (tmp_path / "system" / name).write_text("broken")
    made.env |= {"LD_LIBRARY_PATH": str(tmp_path / "system"), "MOCK_SM": "86", "MOCK_VULKAN": "sound"}
    yield made
    made.pypi.close()


def test_pulling_unpacks_what_is_needed_and_only_once(machine):
    done = machine("pull", "cuda", HF_HUB_OFFLINE=1)
    assert "End User License Agreement" in done.stdout and str(machine.folder) in done.stdout
    assert machine.unpacked() == machine.expected and not list(machine.home.rglob("unwanted"))
    assert machine.pypi.sent("storage", "Authorization") == [None] * 3

    machine("pull", "cuda")
    assert len(machine.pypi.requests) == 3
    (machine.folder / "libcudnn_graph.so.9").write_text("cut short")
    machine("pull", "cuda")
    assert len(machine.pypi.requests) == 4 and machine.unpacked() == machine.expected


def test_a_dropped_download_resumes(machine):
    machine.pypi.faults["storage"].append(drop(next(iter(machine.pypi.files.values())), 1000))
    machine("pull", "cuda")
    assert machine.pypi.sent("storage", "Range")[1] == "bytes=1000-"
    assert machine.unpacked() == machine.expected


def test_a_changed_wheel_is_never_unpacked(machine):
    key = machine.table[0][0]
    machine.pypi.files[key] = machine.pypi.files[key][:-1] + b"!"
    refusal = machine("pull", "cuda", status=1).stderr
    assert "checksum" in refusal and "GESSO_PYPI" in refusal and "hub" not in refusal
    assert machine.unpacked() == {}


def test_a_refusal_names_the_server(machine):
    machine.pypi.faults["storage"].append(answer(404))
    assert re.search(r"PyPI refused nvidia_\S+\.whl \(HTTP 404\)", machine("pull", "cuda", status=1).stderr)
    assert "GESSO_PYPI must be" in machine("pull", "cuda", status=1, GESSO_PYPI="pypi").stderr


def test_a_missing_entry_leaves_no_file(machine):
    machine.table[0][3][0][0] = "absent"
    assert "has no sound absent" in machine("pull", "cuda", status=1).stderr
    assert [Path(name).suffix for name in machine.unpacked()] == [".whl"]


def test_the_space_is_checked_first(machine):
    machine.table[2][3][1][2] = 1 << 60
    assert "Make room" in machine("pull", "cuda", status=1).stderr and not machine.pypi.requests


def test_two_pulls_do_not_meet(machine):
    machine.folder.mkdir(parents=True)
    with open(machine.folder / ".lock", "w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        assert "is running" in machine("pull", "cuda", status=1).stderr


def test_a_build_without_cuda_downloads_nothing(run, machine):
    if "no CUDA support" not in machine.devices().get("cuda", ""):
        pytest.skip("this build has CUDA")
    assert "no CUDA support" in run("gesso", "pull", "cuda", status=1, env=machine.env).stderr
    assert not machine.pypi.requests


def planned(machine, *flags, **env):
    done = machine("plan", "demo", "--json", *flags, **env)
    return json.loads(done.stdout)["devices"][0]["name"], done.stderr


def test_auto_takes_vulkan_and_says_why_until_the_libraries_are_pulled(with_driver):
    name, log = planned(with_driver)
    assert name == "vulkan0" and re.search(r"cuda was passed over: .*libcublasLt.*`gesso pull cuda`", log)
    assert "`gesso pull cuda`" in with_driver.devices()["cuda"]
    assert "`gesso pull cuda`" in with_driver("plan", "demo", "--backend", "cuda", status=1).stderr
    assert "pull" not in planned(with_driver, "--backend", "vulkan")[1]

    with_driver("pull", "cuda")
    assert with_driver.devices()["cuda0"] == "Mock 0 (sm_86), cuBLASLt 13.7, cuDNN 9.42"
    name, log = planned(with_driver)
    assert name == "cuda0" and "pull" not in log
    (with_driver.folder / "libnvrtc.so.13").unlink()
    assert with_driver.devices()["cuda0"].endswith("own attention")


def test_a_driver_before_cuda_12_is_named(with_driver):
    name, log = planned(with_driver, MOCK_DRIVER=11080)
    assert name == "vulkan0" and re.search(r"cuda was passed over: .*driver is too old.* 525", log)


@pytest.mark.parametrize(
    ("sm", "targets"), [(75, ["sm_75"]), (86, ["sm_80"]), (90, ["sm_90", "sm_90a"])], ids=str
)
def test_cuda_12s_driver_gets_its_own_libraries_and_ptx(with_driver, sm, targets):
    with_driver("pull", "cuda")
    name, log = planned(with_driver, MOCK_DRIVER=12020, MOCK_SM=sm)
    assert name == "vulkan0" and "libcublasLt.so.12 is missing" in log

    with_driver.publish(12)
    with_driver("pull", "cuda", MOCK_DRIVER=12020)
    assert with_driver.unpacked() == with_driver.expected
    assert "cuDNN" in with_driver.devices(MOCK_DRIVER=12020, MOCK_SM=86)["cuda0"]
    name, log = planned(with_driver, MOCK_DRIVER=12020, MOCK_SM=sm)
    assert name == "cuda0" and re.findall(r"^module 8\.0 (\w+)$", log, re.M) == targets


def test_cuda_13s_driver_takes_either_libraries(with_driver):
    (with_driver.home / "system/libcublasLt.so.12").write_bytes(with_driver.content)
    name, log = planned(with_driver)
    assert name == "cuda0" and "module" not in log


def test_free_memory_is_what_each_system_can_really_give(with_driver):
    def free_mib(**env):
        (device,) = json.loads(with_driver("plan", "demo", "--json", "--backend", "cuda0", **env).stdout)[
            "devices"
        ]
        return device["available_bytes"] >> 20

    with_driver("pull", "cuda")
    on_linux = free_mib()
    assert free_mib(MOCK_WINDOWS=1) == on_linux - 1024
    assert free_mib(MOCK_WINDOWS=1, MOCK_OTHERS_MIB=3000) == on_linux - 1024 - 3000
    assert 500 < free_mib(MOCK_INTEGRATED=1) <= on_linux


def test_an_old_card_is_not_told_to_download(with_driver):
    assert "compute capability 6.1" in with_driver.devices(MOCK_SM=61)["cuda"]
    name, log = planned(with_driver, MOCK_SM=61)
    assert name == "vulkan0" and "pull" not in log


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("GESSO_HOME", "{}/猫"),
        ("GESSO_HOME", "~/own"),
        ("XDG_DATA_HOME", "{}/data"),
        ("XDG_DATA_HOME", "ignored"),
    ],
)
def test_the_library_looks_where_the_program_unpacks(with_driver, variable, value):
    place = {variable: value.format(with_driver.home)}
    with_driver("pull", "cuda", **place)
    assert "cuDNN" in with_driver.devices(**place)["cuda0"]


def test_every_kernel_fits_each_cards_shared_memory(with_driver, bin_dir):
    """The compiler's output has what a kernel declares, and the mock hears what the program adds to that."""
    with_driver("pull", "cuda")
    cubins = sorted((bin_dir.parent / "src/backends/cuda").glob("cuda_kernels*/*.cubin"))
    assert len(cubins) >= 2
    for cubin in cubins:
        sm = int(re.findall(r"sm_?(\d+)", str(cubin.relative_to(bin_dir.parent)))[-1])
        is_hoppers = cubin.stem == "hopper"
        (ptx,) = cubin.parent.glob("*.ptx")
        threads = dict(re.findall(r"\.entry (\w+)\([^{]*?\.maxntid (\d+)", ptx.read_text()))
        sections = subprocess.run(
            ["readelf", "-SW", cubin], capture_output=True, text=True, check=True
        ).stdout
        declared = dict(re.findall(r"\.nv\.shared\.(\w+) +NOBITS +\w+ \w+ (\w+)", sections))
        bounds = {f"MOCK_THREADS_{name}": count for name, count in threads.items()}
        added = dict(re.findall(r"^shared (\w+) (\d+)$", planned(with_driver, MOCK_SM=sm, **bounds)[1], re.M))
        if sm == 90:  # it loads Hopper's module and the common one
            added = {name: size for name, size in added.items() if name.startswith("hopper") == is_hoppers}
        assert set(added) == {name for name in threads if sm >= 80 or not name.endswith("_bf16")}
        assert is_hoppers or declared.keys() & added.keys()
        most = max(int(added[name]) + int(declared.get(name, "0"), 16) for name in added)
        print(f"sm_{sm}: {len(added)} kernels, at most {most} bytes")
        # A block's limits on GeForce cards, which may run any of this code or compile its PTX. Hopper's
        # has the 1 KiB that the driver takes.
        assert 48 << 10 < most <= (228 if is_hoppers else 64 if sm == 75 else 99) << 10, sm
