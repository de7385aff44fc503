"""What `cmake --install` lays out from this build."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
HEADERS = "".join(path.read_text() for path in (ROOT / "include").glob("*.h"))
DECLARED = set(re.findall(r"^\w[\w *]*\b(gesso_\w+)\(", HEADERS, re.MULTILINE))


def output(*command: object, **options: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def need(program: str) -> None:
    if not shutil.which(program):
        pytest.skip(f"no {program}: run tools/setup.sh --tests")


@pytest.fixture(scope="module")
def prefix(bin_dir, tmp_path_factory) -> Path:
    """Installed in one place and then moved, as an archive is."""
    folder = tmp_path_factory.mktemp("installed")
    output("cmake", "--install", bin_dir.parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


def flags_in(text: str) -> set[str]:
    return set(re.findall(r"(?<![\w-])--\w[\w-]*", text))


def listed_flags(run, *command: str) -> set[str]:
    """The long flags that --help lists as working."""
    working = run(*command, "--help-all" if command[-1] == "run" else "--help").stdout.split(
        "\nNot supported"
    )[0]
    return {flag for names in re.findall(r"^  ((?:-[\w-]+,? ?)+)", working, re.M) for flag in flags_in(names)}


@pytest.mark.parametrize(
    ("library", "table"), [("libgesso.so", "--dynamic"), ("libgesso.a", "--extern-only")]
)
def test_a_library_exports_the_header_and_nothing_else(prefix, library, table):
    (path,) = prefix.rglob(library)
    assert len(DECLARED) > 20
    assert set(output("nm", table, "--defined-only", "--just-symbols", path).split()) == DECLARED


def test_each_name_of_the_program_has_its_own_face(prefix):
    assert output(prefix / "bin/gesso", "--version").startswith("gesso ")
    for name in ("sd-cli", "sd-server"):
        assert f"Usage: {name} " in output((prefix / "bin" / name).resolve(), "--help")


def test_the_notice_has_every_licence(prefix):
    notice = (prefix / "share/doc/gesso/copyright").read_text()
    for source in (
        "LICENSE",
        "assets/tokenizers/LICENSE",
        "assets/tokenizers/LICENSE-CLIP",
        "assets/tokenizers/README.md",
    ):
        assert (ROOT / source).read_text() in notice


@pytest.mark.parametrize("command", [("gesso", "run"), ("gesso", "serve"), ("sd-cli",), ("sd-server",)])
def test_the_manual_page_has_every_flag(prefix, run, command):
    need("mandoc")
    page = prefix / f"share/man/man1/{command[0]}.1"
    text = re.sub(".\b", "", output("mandoc", "-Tascii", "-Werror", page))
    assert {"--vae", "--seed"} < listed_flags(run, *command) <= flags_in(text)


def bash_offers(prefix: Path, words: list[str]) -> str:
    script = """. "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        "_complete_$1" "$1" "${@: -1}" "${@: -2:1}"; printf '%s\\n' "${COMPREPLY[@]}" """
    return output("bash", "-c", script, prefix / "share/bash-completion/completions" / words[0], *words)


def fish_offers(prefix: Path, words: list[str]) -> str:
    script = "source $argv[1]; complete --do-complete $argv[2] | cut -f1"
    source = prefix / f"share/fish/vendor_completions.d/{words[0]}.fish"
    return output("fish", "--no-config", "-c", script, source, " ".join(words), env=own_home(prefix))


def zsh_offers(prefix: Path, words: list[str]) -> str:
    """zsh completes only at a prompt, so a second one runs on a pseudo-terminal and lists what is added."""
    (folder,) = prefix.glob("share/zsh/*")
    inner = """fpath=($FOLDER $fpath); autoload compinit; compinit -u -C
        compadd() { local -a found
            [[ ${@[1,(i)(-|--)]} == *-[OAD]\\ * ]] ||
                { builtin compadd -O found "$@"; print -l -- $found >> $OFFERS }
            builtin compadd "$@" }
        finish() { _main_complete; kill -9 $$ }
        zle -C finish complete-word finish; bindkey '^T' finish"""
    outer = """zmodload zsh/zpty; zpty z zsh -fi; zpty -w z 'eval $INNER; print READY$?'
        zpty -r z line '*READY0*'; zpty -w -n z "$1"$'\\C-T'; zpty -r z > /dev/null
        cat $OFFERS; rm $OFFERS"""
    env = own_home(prefix) | {"FOLDER": str(folder), "INNER": inner, "OFFERS": str(prefix.parent / "offers")}
    return output("zsh", "-fc", outer, "zsh", " ".join(words), env=env, timeout=120)


def own_home(prefix: Path) -> dict[str, str]:
    return {"PATH": f"{prefix / 'bin'}:{os.environ['PATH']}", "HOME": str(prefix.parent)}


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completions(prefix, run, shell):
    need(shell)

    def offers(line: str) -> set[str]:
        return set(globals()[f"{shell}_offers"](prefix, line.split(" ")).split())

    assert offers("gesso p") == {"plan", "preprocess", "pull"}
    assert offers("gesso run demo --precision f") == {"f32", "fast"}
    for command in ("gesso convert", "gesso run", "sd-server"):
        assert offers(f"{command} --") == listed_flags(run, *command.split())


def test_the_example_paints(run, tmp_path):
    run("../tests/bin/paint", "demo", "a red circle on a blue background", tmp_path / "circle.png")
    with Image.open(tmp_path / "circle.png") as image:
        assert image.text["parameters"] == "a red circle on a blue background"
        red, _, blue = image.getpixel((0, 0))
        assert blue > red + 100
    refused = run("../tests/bin/paint", tmp_path / "nothing", "a", tmp_path / "a.png", status=1)
    assert "nothing" in refused.stderr


def test_the_example_of_a_workflow_paints(run, tmp_path):
    run("../tests/bin/two_samplers", "demo", tmp_path / "square.png")
    with Image.open(tmp_path / "square.png") as image:
        assert image.size == (128, 128) and min(image.getpixel((0, 0))) > 200
        assert any(red > 150 > 100 > green for _, (red, green, _) in image.getcolors(128 * 128))
