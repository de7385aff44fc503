"""The gallery's routes: the folder is the truth, and its index can go at any time."""

import io
import json
import os
import resource
import shutil
import zipfile
from urllib.parse import urlencode

import pytest
from PIL import Image, PngImagePlugin
from server_support import encode, noise, until

GALLERY = "/gesso/v1/gallery"
INJECTION = '\'); DROP TABLE pictures; -- 100% _ "é"'


def save(path, age, **texts):
    chunks = PngImagePlugin.PngInfo()
    for name, text in texts.items():
        chunks.add_text(name, text)
    path.parent.mkdir(parents=True, exist_ok=True)
    noise(600, 300, age).save(path, pnginfo=chunks)
    os.utime(path, (2e9 - age, 2e9 - age))


@pytest.fixture
def folder(tmp_path):
    graph = {"3": {"inputs": {"seed": 77}}, "6": {"inputs": {"text": "a Heron at dawn"}}}
    out = tmp_path / "out"
    save(
        out / "fox.png",
        1,
        parameters="A red FOX, Straße\nNegative prompt: hen\nSteps: 4, Sampler: Euler, Seed: 12, Model: xl",
    )
    save(out / "ComfyUI/a.png", 2, prompt=json.dumps(graph))
    save(out / "odd.png", 3, parameters=INJECTION)
    (out / "broken.png").write_bytes(b"\x89PNG")
    os.utime(out / "broken.png", (1, 1))
    (out / "notes.txt").write_text("private")
    return out


@pytest.fixture
def server(serve, folder):
    return serve("demo", "--output-dir", folder)


def listing(server, **query):
    return until(lambda: (found := server.get(f"{GALLERY}?{urlencode(query)}").json)["unread"] == 0 and found)


def names(server, **query):
    return [picture["name"] for picture in listing(server, **query)["pictures"]]


def test_pictures_of_any_program_are_listed_and_found(server, folder):
    assert names(server) == ["fox.png", "ComfyUI/a.png", "odd.png", "broken.png"]
    fox = listing(server)["pictures"][0]
    assert [fox[key] for key in ("prompt", "seed", "model", "width")] == [
        "A red FOX, Straße",
        "12",
        "xl",
        600,
    ]
    searches = {
        "fox RED": ["fox.png"],
        "strasse": ["fox.png"],
        "heron 77": ["ComfyUI/a.png"],
        "hen": [],
        "fox heron": [],
    }
    searches |= {INJECTION: ["odd.png"], "%": ["odd.png"], "' OR 1=1 --": []}
    assert {words: names(server, q=words) for words in searches} == searches
    assert names(server, offset=1, limit=2) == ["ComfyUI/a.png", "odd.png"]

    (folder / "odd.png").unlink()
    save(folder / "fox.png", 0, parameters="a badger")
    assert (names(server, q="badger"), listing(server)["total"]) == (["fox.png"], 3)


def test_a_thumbnail_follows_its_picture(server, folder):
    def thumbnail():
        return Image.open(io.BytesIO(server.get(f"{GALLERY}/thumbnail?name=fox.png").body))

    assert thumbnail().size == thumbnail().size == (256, 128)
    Image.new("RGB", (10, 1000), "red").save(folder / "fox.png")
    assert thumbnail().size == (3, 256)
    assert server.get(f"{GALLERY}/picture?name=fox.png").body == (folder / "fox.png").read_bytes()


@pytest.mark.parametrize("damage", [os.unlink, lambda path: path.write_bytes(b"not a database" * 999)])
def test_losing_the_index_loses_nothing(server, folder, damage):
    server.post(f"{GALLERY}/star", {"names": ["ComfyUI/a.png", "odd.png"]})
    server.post(f"{GALLERY}/star", {"names": ["odd.png"], "starred": False})
    before = listing(server)
    damage(folder / ".index.sqlite")
    assert listing(server) == before and names(server, starred="true") == ["ComfyUI/a.png"]
    assert (folder / ".index.sqlite").read_bytes().startswith(b"SQLite")


def test_deleting_is_undone_with_the_stars(server, folder):
    server.post(f"{GALLERY}/star", {"names": ["fox.png"]})
    before, fox = listing(server), (folder / "fox.png").read_bytes()
    assert server.post(f"{GALLERY}/delete", {"names": ["fox.png", "gone.png"]}).status == 400
    ticket = server.post(f"{GALLERY}/delete", {"names": ["fox.png", "ComfyUI/a.png"]}).json
    assert names(server) == ["odd.png", "broken.png"]
    assert server.post(f"{GALLERY}/undelete", ticket).status == 200 and listing(server) == before

    ticket = server.post(f"{GALLERY}/delete", {"names": ["fox.png"]}).json
    save(folder / "fox.png", 0)
    server.post(f"{GALLERY}/undelete", ticket)
    assert names(server, starred="true") == ["fox.1.png"] and (folder / "fox.1.png").read_bytes() == fox


def test_the_trash_is_emptied_after_30_days(server, folder):
    ticket = server.post(f"{GALLERY}/delete", {"names": ["fox.png"]}).json["ticket"]
    made = int(ticket.split("-")[0])
    for days in (29, 31):
        shutil.copytree(folder / ".trash" / ticket, folder / ".trash" / f"{made - days * 86400}-{days}")
    server.post(f"{GALLERY}/delete", {"names": ["odd.png"]})
    assert {"29", "31"} & {name.split("-")[1] for name in os.listdir(folder / ".trash")} == {"29"}


def test_an_export_holds_the_files_as_they_are(server, folder):
    (folder / "odd.png").rename(folder / "été.png")
    wanted = ["été.png", "ComfyUI/a.png"]
    archive = zipfile.ZipFile(io.BytesIO(server.post(f"{GALLERY}/export", {"names": wanted}).body))
    assert {name: archive.read(name) for name in archive.namelist()} == {
        n: (folder / n).read_bytes() for n in wanted
    }
    assert not list(folder.glob("*.zip"))


def test_only_the_folders_pictures_are_reached(server, folder, tmp_path):
    save(tmp_path / "outside.png", 0)
    for name in ("../outside.png", str(tmp_path / "outside.png"), "notes.txt", ".index.sqlite", ""):
        for route in ("picture", "thumbnail"):
            assert server.get(f"{GALLERY}/{route}?name={name}").status == 404
        for route in ("star", "delete", "export"):
            assert server.post(f"{GALLERY}/{route}", {"names": [name]}).status == 400
    assert server.post(f"{GALLERY}/undelete", {"ticket": ".."}).status == 400
    assert (tmp_path / "outside.png").exists() and (folder / "notes.txt").exists()


def test_the_gallery_opens_when_nothing_can_be_written(server):
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4000, 4000))
    assert names(server, q="fox") == ["fox.png"]
    answer = server.post(f"{GALLERY}/add", {"image": encode(noise(64, 64))})
    assert answer.status == 507 and "is not saved" in answer.json["error"]


def test_each_user_has_their_own(serve, folder, tmp_path):
    (tmp_path / "keys").write_text("ComfyUI first-key\nother second-key")
    server = serve("demo", "--output-dir", folder, "--api-keys", tmp_path / "keys")
    found = [server.get(GALLERY, {"Authorization": f"Bearer {key}-key"}).json for key in ("first", "second")]
    assert [[picture["name"] for picture in each["pictures"]] for each in found] == [["a.png"], []]
