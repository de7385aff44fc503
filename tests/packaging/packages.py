"""For `make test-packages`: each package is installed outside the checkout, and makes the demo's picture."""

import os
import re
import shlex
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from demo.shape_classifier import classify
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build/packages"
PROMPT = "a red triangle on a white background"
AS_ROOT = [] if os.geteuid() == 0 else ["sudo"]
APT = [*AS_ROOT, "apt-get", "-qq", "--yes", "-o", "DPkg::Lock::Timeout=600"]


def output(*command: object, cwd: Path | None = None, **variables: object) -> str:
    unwanted = ("LD_LIBRARY_PATH", "GESSO_PREFIX", "PYTHONPATH", "MAKEFLAGS")
    env = {name: str(value) for name, value in os.environ.items() if name not in unwanted}
    env |= {name: str(value) for name, value in variables.items()}
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, cwd=cwd, env=env)
    assert done.returncode == 0, (done.stdout + done.stderr)[-6000:]
    return done.stdout


def assert_triangle(path: Path) -> None:
    with Image.open(path) as image:
        assert classify(image)[:3] == ("red", "triangle", "white")


def assert_daily_work(bin_dir: Path, *options: str) -> None:
    """The page, the library, grids, restarts and workflows, with the installed program."""
    tests = [
        "server/test_studio.py::test_a_days_work",
        "server/test_server_restarts.py::test_kills_under_load_lose_nothing",
    ]
    tests += [
        "server/test_gallery.py",
        "server/test_server_library.py",
        "server/test_comfy_command_line.py",
        "cli/test_cli_exploring.py",
    ]
    output(sys.executable, "-m", "pytest", "-q", *tests, *options, cwd=ROOT / "tests", GESSO_BIN_DIR=bin_dir)


def libraries_of(program: Path) -> dict[str, Path]:
    return {
        name: Path(path).resolve() for name, path in re.findall(r"(\S+) => (.+) \(", output("ldd", program))
    }


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    (package,) = BUILD.glob("out/*.tar.xz")
    output("tar", "-xf", package, "-C", folder)
    (prefix,) = folder.iterdir()
    return prefix


@pytest.fixture(scope="module")
def deb():
    assert not Path("/usr/bin/gesso").exists(), "Gesso is installed here, and this test would remove it"
    (package,) = BUILD.glob("out/*.deb")
    try:
        output(*APT, "install", "--no-install-recommends", package)
        yield Path("/usr")
    finally:
        output(*APT, "purge", "gesso")
    assert not list(Path("/usr/lib").glob("libgesso*")) and not Path("/usr/bin/sd-cli").exists()


@pytest.fixture(params=["archive", "deb"])
def prefix(request):
    return request.getfixturevalue(request.param)


def test_the_programs_paint(prefix, tmp_path):
    assert libraries_of(prefix / "bin/gesso")["libgesso.so.0"] == prefix / "lib/libgesso.so.0"
    output(prefix / "bin/gesso", "run", "demo", "-s", "42", "-p", PROMPT, cwd=tmp_path)
    assert_triangle(tmp_path / "output.png")
    for name in ("sd-cli", "sd-server"):
        assert f"Usage: {name}" in output(prefix / "bin" / name, "--help")
    assert str(ROOT) not in output("readelf", "-d", prefix / "bin/gesso", prefix / "lib/libgesso.so.0")


@pytest.mark.parametrize("linking", ["shared", "static"])
@pytest.mark.parametrize("finder", ["pkg-config", "cmake"])
def test_the_example_builds_and_paints(prefix, tmp_path, finder, linking):
    source, program = prefix / "share/doc/gesso/examples", tmp_path / "paint"
    elsewhere = prefix != Path("/usr")
    if finder == "cmake":
        hints = [f"-DCMAKE_PREFIX_PATH={prefix}"] * elsewhere
        output("cmake", "-S", source, "-B", tmp_path, f"-DSTATIC={linking == 'static'}", *hints)
        output("cmake", "--build", tmp_path)
    else:
        name = "gesso" if linking == "shared" else "gesso-static"
        hints = {"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"} if elsewhere else {}
        flags = shlex.split(output("pkg-config", "--cflags", "--libs", name, **hints))
        flags += [f"-Wl,-rpath,{prefix}/lib"] * elsewhere
        output("cc", source / "paint.c", "-o", program, *flags)
    expected = prefix / "lib/libgesso.so.0" if linking == "shared" else None
    assert libraries_of(program).get("libgesso.so.0") == expected
    output(program, "demo", PROMPT, tmp_path / "triangle.png")
    assert_triangle(tmp_path / "triangle.png")


def test_the_deb_does_daily_work(deb):
    assert_daily_work(deb / "bin")


def test_the_deb_names_what_it_needs_and_bundles_nothing(deb):
    needed = output("dpkg-query", "--show", "--showformat=${Depends}", "gesso")
    assert all(name in needed for name in ("libc6", "libjansson", "libmicrohttpd", "libpng", "libminizip"))
    assert "/usr/lib/gesso" not in output("dpkg-query", "--listfiles", "gesso")


def test_the_archive_paints_in_a_root_that_has_only_the_c_library(archive, tmp_path):
    listing = output("ldd", archive / "bin/gesso")
    loader = re.search(r"(/\S*/ld-linux\S+)", listing)[1]
    for path in [loader, *re.findall(r"lib[cm]\.so\.6 => (\S+)", listing)]:
        (tmp_path / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / path[1:])
    shutil.copytree(archive, tmp_path / "opt")
    # With no /proc, the loader knows the program's folder only if it is given the path.
    output(
        *AS_ROOT,
        "chroot",
        tmp_path,
        loader,
        "/opt/bin/gesso",
        "run",
        "demo",
        "-s",
        "42",
        "-p",
        PROMPT,
        "-o",
        "/a.png",
    )
    assert_triangle(tmp_path / "a.png")


def test_each_bundled_library_has_its_licence(archive):
    notices = archive / "share/doc/gesso/bundled"
    rows = [line.split("\t") for line in (notices / "README").read_text().splitlines() if "\t" in line]
    assert {row[0] for row in rows} == {path.name for path in (archive / "lib/gesso").iterdir()}
    assert rows and all("opyright" in (notices / row[1]).read_text(errors="replace") for row in rows)


def test_the_library_has_kernels_for_every_card(archive):
    if "GESSO_CUDA:BOOL=OFF" in (BUILD / "CMakeCache.txt").read_text():
        pytest.skip("these packages were made without CUDA")
    library, found = (archive / "lib/libgesso.so.0").read_bytes(), set()
    for fatbin in re.finditer(re.escape(struct.pack("<IHH", 0xBA55ED50, 1, 16)), library):
        at = fatbin.end() + 8
        end = at + struct.unpack_from("<Q", library, fatbin.end())[0]
        while at < end:
            kind, header_bytes, code_bytes, capability = struct.unpack_from("<H2xIQ12xI", library, at)
            found.add(f"{'ptx' if kind == 1 else 'sm'}_{capability}")
            at += header_bytes + code_bytes
    assert found == {"ptx_75", "ptx_80", *(f"sm_{sm}" for sm in (75, 80, 86, 89, 90, 100, 120))}


def test_pip_installs_from_a_git_url(tmp_path):
    output(sys.executable, "-m", "venv", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    output(python, "-m", "pip", "install", "--quiet", f"git+{ROOT.as_uri()}", cwd=tmp_path)
    (example, *_) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    output(python, "-c", example, cwd=tmp_path)
    assert_triangle(tmp_path / "triangle.png")
    output(tmp_path / "venv/bin/gesso", "run", "demo", "-s", "42", "-p", PROMPT, cwd=tmp_path)
    assert_triangle(tmp_path / "output.png")

    # The wheel has neither sd-cli nor sd-server, and the checkout's Python cannot use its library.
    lacking = "sd-cli or keeps_the_library_to_itself or python_gives_the_same_picture"
    assert_daily_work(tmp_path / "venv/bin", "-k", f"not ({lacking})")

    (tmp_path / "typed.py").write_text(example + 'engine.generate("a", steps="four")\n')
    mypy = [sys.executable, "-m", "mypy", "--strict", "--python-executable", python, "typed.py"]
    (complaint, _) = subprocess.run(mypy, capture_output=True, text=True, cwd=tmp_path).stdout.splitlines()
    assert 'Argument "steps"' in complaint
