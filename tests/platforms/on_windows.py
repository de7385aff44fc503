"""The unpacked zip and the C test programs under Wine: make test-windows."""

import base64
import json
import os
import pty
import random
import re
import select
import signal
import subprocess
import threading
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pictures
import pytest
from cases import CASES
from fake_hub import FakeHub, drop
from PIL import Image
from platform_support import DEMO, ODD_CASES, ROOT, assert_is_case, assert_is_demo, launch, programs
from server_support import PATIENCE, Server, decode, until

BUILD = ROOT / "build" / "windows"
SMALL = ["run", "demo", "-s", 42, "--backend", "cpu", "--steps", 1, "-W", 32, "-H", 32]
ENDLESS = [*SMALL, "-p", "a", "--steps", 10000, "--scheduler", "sgm_uniform"]
WINDOWS_OWN = {"advapi32", "bcrypt", "crypt32", "kernel32", "msvcrt", "shell32", "user32", "ws2_32"}


@pytest.fixture(scope="session", autouse=True)
def wine() -> Iterator[None]:
    """A Windows of its own, kept between runs. Its server stays up, as starting one takes seconds."""
    (BUILD / "wine").mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if re.match("GESSO_|HF_|XDG_|DISPLAY$|TERM$", name)]:
            patch.delenv(name)
        patch.setenv("WINEPREFIX", str(BUILD / "wine"))
        patch.setenv("WINEDEBUG", "-all")
        patch.setenv("WINEDLLOVERRIDES", "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=")
        patch.setenv("LC_ALL", "C.UTF-8")  # for Wine's own view of file names; the code page is still 1252
        subprocess.run(["wineserver", "--persistent"], check=True)
        try:
            subprocess.run(
                ["wineboot", "--init"], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
            yield
        finally:
            subprocess.run(["wineserver", "--kill"], check=False)


@pytest.fixture(scope="session")
def home(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The unpacked zip."""
    folder = tmp_path_factory.mktemp("zip") / "プログラム files"
    newest = max((ROOT / "build" / "packages").glob("gesso-*-windows-x86_64.zip"), key=os.path.getmtime)
    with zipfile.ZipFile(newest) as archive:
        archive.extractall(folder)
    return folder / newest.stem


@pytest.fixture
def gesso(home: Path, tmp_path: Path) -> Callable:
    def run(*arguments: object, name: str = "gesso.exe", **options: object) -> str:
        return launch("wine", home / name, *arguments, cwd=tmp_path, **options)

    return run


@contextmanager
def running(*command: object, **options: object) -> Iterator[subprocess.Popen]:
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options
    with subprocess.Popen([*map(str, command)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def windows(path: object) -> str:
    """Wine's drive Z: is the root."""
    return "Z:" + str(path).replace("/", "\\")


def dump(flag: str, path: Path) -> str:
    return launch("x86_64-w64-mingw32-objdump", flag, path)


def parameters(path: Path) -> str:
    with Image.open(path) as image:
        return image.text["parameters"]


# ---- The zip ----


def test_the_zip_needs_only_windows_own_libraries(home: Path) -> None:
    shipped = {path.stem for path in home.glob("*.dll")}
    for path in [*home.glob("*.exe"), *home.glob("*.dll")]:
        needed = {
            name.lower() for name in re.findall(r"DLL Name: (\S+)\.dll", dump("-p", path), re.IGNORECASE)
        }
        assert "kernel32" in needed and needed <= shipped | WINDOWS_OWN, path


def test_the_library_exports_the_public_functions_alone(home: Path) -> None:
    exported = re.findall(r"^\t\[ *\d+\] (\w+)$", dump("-p", home / "libgesso.dll"), re.MULTILINE)
    headers = "".join(path.read_text() for path in (home / "include").glob("*.h"))
    header = re.sub(r"/\*.*?\*/|^typedef [^{;]*;", "", headers, flags=re.S | re.M)
    assert set(exported) == set(re.findall(r"\b(gesso_\w+)\(", header))


def test_no_wide_vector_needs_an_aligned_stack(home: Path) -> None:
    """Whether a stack happens to be aligned changes from run to run, so the instructions are read."""
    wide = [line for line in dump("-d", home / "libgesso.dll").splitlines() if re.search("%[yz]mm", line)]
    assert len(wide) > 1000
    assert [line for line in wide if re.search(r"\tvmov(ap[sd]|dqa\d*) .*\(%r", line)] == []


@pytest.mark.parametrize("program", programs(BUILD), ids=lambda path: path.stem)
def test_program(program: Path, tiny_models: Path, tmp_path: Path) -> None:
    variables = {
        "WINEPATH": ";".join(windows(BUILD / folder) for folder in ("bin", "libraries/bin")),
        "GESSO_TINY_MODELS": tiny_models,
        "TMPDIR": tmp_path,
    }
    assert "[  PASSED  ]" in launch("wine", program, **variables)


# ---- Pictures ----


def test_demo_into_a_folder_with_a_japanese_name(gesso: Callable, native_demo: Path, tmp_path: Path) -> None:
    assert "Saved 新しい絵\\赤い三角.png" in gesso(*DEMO, "-o", "新しい絵\\赤い三角.png")
    assert_is_demo(tmp_path / "新しい絵/赤い三角.png", native_demo)


def test_demo_into_a_long_path(gesso: Callable, native_demo: Path, tmp_path: Path) -> None:
    folder = tmp_path.joinpath(*["a long name " * 8 + "絵"] * 4)
    assert len(str(folder)) > 400
    gesso(*DEMO, "-o", windows(folder / "demo.png"), "--report", windows(folder / "report.json"))
    assert_is_demo(folder / "demo.png", native_demo)
    assert json.loads((folder / "report.json").read_text())["allocations_while_sampling"] == 0
    assert sorted(os.listdir(folder)) == ["demo.png", "report.json"]


@pytest.mark.parametrize("without", pictures.LOWER_LEVELS["cpu"])
def test_every_level_agrees_with_diffusers(
    gesso: Callable, case_flags: Callable, tmp_path: Path, without: str
) -> None:
    gesso(*case_flags("anima-odd"), "--backend", "cpu", "--without", without, name="sd-cli.exe")
    assert_is_case(tmp_path / "output.png", "anima-odd")


@pytest.mark.parametrize("case", ODD_CASES)
def test_files_mapped_or_read_agree_with_diffusers(
    gesso: Callable, case_flags: Callable, tmp_path: Path, case: str
) -> None:
    for reading in ("--mmap", "--no-mmap"):
        assert "[INFO ]" in gesso(*case_flags(case), "--backend", "cpu", reading, name="SD-CLI.EXE")
        assert_is_case(tmp_path / "output.png", case)
        assert parameters(tmp_path / "output.png").startswith(CASES[case].prompt)


@pytest.mark.parametrize("extension", ["png", "jpg", "webp"])
def test_a_prompt_survives_in_every_format(gesso: Callable, extension: str) -> None:
    gesso(*SMALL, "-p", 'café, "猫" 😺', "-o", f"猫.{extension}")
    assert 'café, \\"猫\\" 😺' in gesso("-M", "metadata", "--image", f"猫.{extension}", name="sd-cli.exe")
    gesso(*SMALL, "-p", "a", "-i", f"猫.{extension}")


def test_a_name_that_windows_forbids_is_refused_before_any_work(gesso: Callable, tmp_path: Path) -> None:
    output = gesso(*SMALL, "-p", "a", "-o", "new\\12:00.png", status=1)
    assert "a name cannot have" in output and "Sampling" not in output
    assert os.listdir(tmp_path) == []


def test_a_batch_resumes(gesso: Callable, tmp_path: Path) -> None:
    """Windows PowerShell writes UTF-16. The first run fails on its last line."""
    batch = [*SMALL, "--prompts", "題.txt", "-s", 1, "-o", "絵\\%d.png"]
    (tmp_path / "題.txt").write_text('赤 😺\r\n{"steps": "x"}\r\n', encoding="utf-16")
    gesso(*batch, status=1)
    first = (tmp_path / "絵/1.png").stat()
    (tmp_path / "題.txt").write_text("赤 😺\r\nblue\r\n", encoding="utf-16")
    gesso(*batch)
    assert (tmp_path / "絵/1.png").stat().st_mtime_ns == first.st_mtime_ns
    assert parameters(tmp_path / "絵/1.png").startswith("赤 😺\n")
    assert sorted(os.listdir(tmp_path / "絵")) == ["1.png", "2.png"]


# ---- Devices ----


def test_missing_drivers_are_named(gesso: Callable) -> None:
    has_cuda = any((BUILD / "src/backends/cuda").glob("*.fatbin"))
    assert ("nvcuda.dll is missing" in gesso("devices")) == has_cuda


def test_vulkan_agrees_with_diffusers(gesso: Callable, case_flags: Callable, tmp_path: Path) -> None:
    """On Mesa's software renderer, which Wine reaches only through an X display."""
    with running("Xvfb", "-displayfd", 1, "-nolisten", "tcp", stderr=subprocess.DEVNULL) as display:
        variables = {"DISPLAY": f":{int(display.stdout.readline())}", "XDG_CACHE_HOME": tmp_path / "控え"}
        gesso(*case_flags("anima-odd"), "--backend", "vulkan0", name="sd-cli.exe", **variables)
        display.terminate()
        display.wait()
    assert_is_case(tmp_path / "output.png", "anima-odd")


# ---- The console ----


def test_a_console_shows_the_bar_and_takes_ctrl_c(home: Path, tmp_path: Path) -> None:
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    screen = bytearray()

    def shows(pattern: bytes) -> bool:
        with suppress(OSError):
            while select.select([ours], [], [], 0)[0] and len(screen) < 1 << 24:
                screen.extend(os.read(ours, 1 << 16))
        return re.search(pattern, screen) is not None

    with running("setsid", "-wc", "wine", home / "gesso.exe", *ENDLESS, cwd=tmp_path, **streams) as process:
        until(lambda: shows(rb"\d/10000"))
        os.write(ours, b"\x03")
        until(lambda: shows(b"cancelled") and process.poll() is not None)
    os.close(ours)
    os.close(theirs)
    assert process.returncode == 130 and os.listdir(tmp_path) == []


# ---- The server ----


def test_the_server_answers(home: Path, gesso: Callable, native_demo: Path, tmp_path: Path) -> None:
    (tmp_path / "loras/猫").mkdir(parents=True)
    for name in ("loras/猫/三毛.safetensors", "outside.safetensors"):
        (tmp_path / name).touch()
    flags = ["--backend", "cpu", "--precision", "f32", "--lora-model-dir", windows(tmp_path / "loras")]
    server = Server(["wine", home / "gesso.exe", "serve", "demo", *flags], {"GESSO_API_KEY": "鍵"})
    try:
        key = {"Authorization": "Bearer 鍵".encode()}
        assert server.get("/sdapi/v1/loras").status == 401
        assert [lora["name"] for lora in server.get("/sdapi/v1/loras", key).json] == ["三毛"]
        assert b"<title>" in server.get("/").body

        answer = server.post("/sdapi/v1/txt2img", {"prompt": DEMO[DEMO.index("-p") + 1], "seed": 42}, key)
        (tmp_path / "served.png").write_bytes(base64.b64decode(answer.json["images"][0]))
        assert_is_demo(tmp_path / "served.png", native_demo)

        for path in ("..\\outside.safetensors", windows(tmp_path / "outside.safetensors")):
            answer = server.post("/sdapi/v1/txt2img", {"prompt": "a", "lora": [{"path": path}]}, key)
            assert answer.status == 400 and b"is outside" in answer.body
        assert "in use" in gesso("serve", "demo", *flags, "--listen-port", server.port, status=1)

        server.process.send_signal(signal.SIGINT)  # which Wine turns into Ctrl-C
        server.process.wait(PATIENCE)
    finally:
        server.stop()
    assert "shutting down" in server.log()


def test_sd_server_cancels_for_a_client_that_has_gone(home: Path, model_flags: Callable) -> None:
    server = Server(["wine", home / "sd-server.exe", *model_flags("anima"), "--backend", "cpu"])
    try:
        job = {"prompt": "a", "width": 64, "height": 64, "steps": 1}
        connection = server.send(
            "POST", "/sdapi/v1/txt2img", job | {"steps": 100, "width": 2048, "height": 2048}
        )
        until(lambda: server.metrics()["gesso_jobs_generating"])
        connection.close()
        until(lambda: server.metrics()['gesso_jobs_total{status="cancelled"}'])
        assert decode(server.post("/sdapi/v1/txt2img", job).json["images"][0]).size == (64, 64)
        server.process.send_signal(signal.SIGINT)
        server.process.wait(PATIENCE)
    finally:
        server.stop()


# ---- The store ----

KEY = "owner/repo/a folder/é猫.bin"
DATA = random.Random(1).randbytes(300_000)


@pytest.fixture
def hub() -> Iterator[FakeHub]:
    server = FakeHub()
    server.files[KEY] = DATA
    yield server
    server.close()


def test_a_download_is_locked_interrupted_and_resumed(
    home: Path, gesso: Callable, hub: FakeHub, tmp_path: Path
) -> None:
    variables = {"HF_ENDPOINT": hub.endpoint, "GESSO_HOME": windows(tmp_path / "倉庫")}
    pull = ["wine", home / "gesso.exe", "pull", KEY]
    whole = tmp_path / "倉庫/models" / KEY
    part = whole.with_name(whole.name + ".gesso-part")
    hang_up = threading.Event()
    hub.faults["storage"].append(drop(DATA, 100_000, hang_up))
    with running(*pull, env=os.environ | variables) as first:
        until(lambda: part.exists() and part.stat().st_size == 100_000)
        with running(*pull, env=os.environ | variables) as second:
            assert b"waiting for another download" in second.stdout.readline()
            first.send_signal(signal.SIGINT)
            assert (first.wait(PATIENCE), second.wait(PATIENCE)) == (130, 0)
    hang_up.set()
    assert whole.read_bytes() == DATA and not part.exists()
    assert hub.sent("storage", "Range") == [None, "bytes=100000-"]
    assert [file["name"] for file in json.loads(gesso("list", "--json", **variables))["files"]] == [KEY]


def test_the_store_is_in_local_app_data(gesso: Callable) -> None:
    assert re.fullmatch(
        r"C:\\users\\.*\\AppData\\Local/gesso/models", json.loads(gesso("list", "--json"))["store"]
    )


def test_a_denoisers_companions_are_found_beside_it(
    gesso: Callable, tiny_models: Path, tmp_path: Path
) -> None:
    models = tmp_path / "模型"
    for part, folder in (("dit", "diffusion_models"), ("encoder", "text_encoders"), ("vae", "vae")):
        (models / folder).mkdir(parents=True)
        os.link(tiny_models / "anima" / f"{part}.safetensors", models / folder / f"{part}.safetensors")
    denoiser = windows(models / "diffusion_models/dit.safetensors")
    gesso("run", denoiser, "-s", 42, *CASES["anima-odd"].flags, "--precision", "f32", "--backend", "cpu")
    assert_is_case(tmp_path / "output.png", "anima-odd")
