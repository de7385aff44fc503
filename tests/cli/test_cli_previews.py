"""Previews in a file and in terminals. What a terminal gets is decoded, and compared with the file."""

import base64
import io
import re

import pytest
from cli_support import RUN, files_in, read_picture
from PIL import Image

BOTH = ("--preview", "vae", "--preview-path", "p.png")


@pytest.mark.parametrize(("kind", "side"), [("proj", 2), ("vae", 16)])
@pytest.mark.parametrize("program", ["sd-cli", RUN])
def test_without_a_terminal_previews_go_to_a_file(cli, program, kind, side):
    done = cli("--preview", kind, program=program)
    assert files_in(cli.folder) == ["output.png", "preview.png"]
    assert read_picture(cli.folder / "preview.png").size == (side, side)
    assert "\x1b7" not in done.stdout


def test_kitty(cli):
    text = cli.on_terminal(*BOTH, "-W", 48, "-H", 40, TERM="xterm-kitty")
    frames = text.split("\x1b_Ga=T")[1:]
    assert len(frames) == 2
    assert "s=48,v=40," in frames[-1]
    chunks = re.findall(r"m=([01]);([\w+/=]{1,4096})\x1b\\", frames[-1])
    assert [more for more, _ in chunks] == ["1", "0"]
    assert base64.b64decode("".join(data for _, data in chunks)) == read_picture(cli.folder / "p.png").pixels
    assert "\x1b_Ga=d" in frames[-1].partition("Saved")[0]


@pytest.mark.parametrize("kind", ["proj", "vae"])
def test_iterm(cli, kind):
    text = cli.on_terminal(*BOTH, "--preview", kind, "-W", 24, TERM="xterm", TERM_PROGRAM="iTerm.app")
    size, data = re.findall(r"\x1b\]1337;File=inline=1;size=(\d+);[^:]*:([\w+/=]+)\a", text)[-1]
    file = base64.b64decode(data, validate=True)
    assert len(file) == int(size)
    assert Image.open(io.BytesIO(file)).tobytes() == read_picture(cli.folder / "p.png").pixels


def test_half_blocks(cli):
    text = cli.on_terminal(*BOTH, "-W", 40, "-H", 40, TERM="xterm-kitty", TMUX="1")
    pixels = b""
    for line in text.split("\x1b7")[-1].split("\x1b8")[0].split("\r"):
        for layer in (38, 48):
            pixels += bytes(
                int(n) for rgb in re.findall(rf"\[{layer};2;(\d+);(\d+);(\d+)m", line) for n in rgb
            )
    assert pixels == read_picture(cli.folder / "p.png").pixels


@pytest.mark.parametrize(
    ("program", "term", "drawn"), [(RUN, "xterm", True), (RUN, "dumb", False), ("sd-cli", "xterm", False)]
)
def test_a_terminal_takes_the_place_of_the_file(cli, program, term, drawn):
    assert ("▀" in cli.on_terminal("--preview", "proj", program=program, TERM=term)) == drawn
    assert (cli.folder / "preview.png").exists() != drawn
