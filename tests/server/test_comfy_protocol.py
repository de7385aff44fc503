"""ComfyUI's routes and WebSocket. The order of events and the shapes are those of ComfyUI 0.30.0."""

import io
import json
import os
import socket
import struct
import uuid
from urllib.parse import quote

import pytest
from comfy_support import Listener, entry_of, graph, node, picture_of, queue, view_path
from PIL import Image
from server_support import PATIENCE, noise, to_file, until
from websockets.exceptions import ConnectionClosed, InvalidStatus


@pytest.fixture
def server(serve, comfyui, tmp_path):
    return serve("--models-dir", comfyui, program="faulty", env={"XDG_CACHE_HOME": str(tmp_path / "cache")})


def hold(server):
    """Keeps the worker busy until the function that it gives is called."""
    url = server.start({"prompt": "hold", "steps": 2})
    until(lambda: server.get(url).json["status"] == "generating")
    return lambda: server.post(f"{url}/cancel")


def upload(server, name, data, route="image", **fields):
    body = b"".join(
        f'--edge\r\nContent-Disposition: form-data; name="{key}"\r\n\r\n{value}\r\n'.encode()
        for key, value in fields.items()
    )
    body += f'--edge\r\nContent-Disposition: form-data; name="image"; filename="{name}"\r\n\r\n'.encode()
    headers = {"Content-Type": "multipart/form-data; boundary=edge"}
    return server.post(f"/api/upload/{route}", body + data + b"\r\n--edge--\r\n", headers)


def kinds(events, *left_out):
    return [event["type"] for event in events if event["type"] not in left_out]


# ---- Running ----


def test_a_picture_that_took_the_name_of_another_is_not_given_for_it(server, comfyui):
    first = picture_of(server, entry_of(server, queue(server, graph(1)))).tobytes()
    for path in (comfyui / "output").rglob("*.png"):
        path.unlink()
    assert picture_of(server, entry_of(server, queue(server, graph(2)))).tobytes() != first
    assert picture_of(server, entry_of(server, queue(server, graph(1)))).tobytes() == first


def test_metadata_can_be_left_out(serve, comfyui):
    server = serve("--models-dir", comfyui, "--disable-image-metadata")
    prompt_id = queue(server, graph(), extra_data={"extra_pnginfo": {"workflow": {"nodes": []}}})
    assert picture_of(server, entry_of(server, prompt_id)).text == {}


def test_previews_that_a_crash_left_are_removed(serve, comfyui, tmp_path):
    old, new = (tmp_path / "cache/gesso/temp" / name for name in ("old", "new"))
    for folder in (old, new):
        folder.mkdir(parents=True)
        (folder / "preview.png").touch()
    os.utime(old, (0, 0))
    serve("--models-dir", comfyui, env={"XDG_CACHE_HOME": str(tmp_path / "cache")})
    assert new.exists() and not old.exists()


def test_a_graph_runs_with_comfyuis_events(server, comfyui):
    with Listener(server) as client:
        idle = {"exec_info": {"queue_remaining": 0}}
        assert client.greeting == {"type": "status", "data": {"status": idle, "sid": client.client}}
        workflow = {"nodes": [], "id": "w"}
        prompt_id, events = client.run(graph(steps=3), extra_data={"extra_pnginfo": {"workflow": workflow}})
    outline = kinds(events, "executing", "progress_state")
    assert outline == [
        *("status", "execution_start", "execution_cached", "progress", "progress", "progress"),
        *("executed", "execution_success", "status"),
    ]
    assert all(event["data"]["prompt_id"] == prompt_id for event in events if event["type"] != "status")
    steps = [event["data"] for event in events if event["type"] == "progress"]
    assert [(step["node"], step["value"], step["max"]) for step in steps] == [("6", i, 3) for i in (1, 2, 3)]

    entry = server.get(f"/history/{prompt_id}").json[prompt_id]
    image = {"filename": "fox_00001_.png", "subfolder": "", "type": "output"}
    assert entry["outputs"] == {"8": {"images": [image]}}
    assert entry["prompt"][1:3] == [prompt_id, graph(steps=3)] and entry["prompt"][4] == ["8"]
    picture = picture_of(server, entry)
    assert json.loads(picture.text["prompt"]) == graph(steps=3)
    assert json.loads(picture.text["workflow"]) == workflow
    assert server.get(view_path(image)).body == (comfyui / "output" / "fox_00001_.png").read_bytes()

    (job,) = server.get("/api/jobs?status=completed,failed").json["jobs"]
    assert (job["id"], job["workflow_id"], job["outputs_count"]) == (prompt_id, "w", 1)
    assert job["preview_output"] == image | {"nodeId": "8", "mediaType": "images"}
    assert server.get(f"/api/jobs/{prompt_id}").json["outputs"] == entry["outputs"]


def test_unchanged_nodes_do_not_run_again(server):
    with Listener(server) as client:
        client.run(graph(seed=1))
        _, events = client.run(graph(seed=2))
    (cached,) = (event["data"]["nodes"] for event in events if event["type"] == "execution_cached")
    ran = {event["data"]["node"] for event in events if event["type"] == "executing"}
    assert {"1", "2", "3", "4"} <= set(cached) and {"6", "7", "8"} <= ran and not ran & set(cached)


def test_seeds_keep_all_64_bits(server):
    seeds = (2**64 - 1, 2**64 - 2, 2**64 - 1)
    first, second, again = (picture_of(server, entry_of(server, queue(server, graph(s)))) for s in seeds)
    assert first.tobytes() == again.tobytes() != second.tobytes()
    assert int(json.loads(first.text["prompt"])["6"]["inputs"]["seed"]) == 2**64 - 1
    assert server.post("/prompt", {"prompt": graph(2**64)}).status == 400


def test_previews_are_jpeg_and_only_on_request(server):
    with Listener(server) as client:
        assert "binary" not in kinds(client.run(graph(1))[1])
        _, events = client.run(graph(2, side=64), extra_data={"preview_method": "latent2rgb"})
    frame = next(event["data"] for event in events if event["type"] == "binary")
    assert struct.unpack(">II", frame[:8]) == (1, 1) and Image.open(io.BytesIO(frame[8:])).format == "JPEG"


def test_a_preview_picture_goes_with_the_server(server, tmp_path):
    entry = entry_of(server, queue(server, graph(save="PreviewImage")))
    assert entry["outputs"]["8"]["images"][0]["type"] == "temp" and picture_of(server, entry).size == (16, 16)
    assert list((tmp_path / "cache").rglob("*.png"))
    server.stop()
    assert not list((tmp_path / "cache").rglob("*.png"))


def test_the_queue_is_ordered_and_can_be_changed(server):
    release = hold(server)
    first, dropped, last = (queue(server, graph(seed)) for seed in range(3))
    urgent = queue(server, graph(3), front=True, prompt_id=(own := str(uuid.uuid4())))
    assert urgent == own and server.get("/prompt").json == {"exec_info": {"queue_remaining": 4}}
    assert server.post("/queue", {"delete": [dropped]}).status == 200
    assert [item[1] for item in server.get("/queue").json["queue_pending"]] == [urgent, first, last]
    assert server.post("/interrupt").status == 200 and server.get("/health").json["generating"]
    release()
    entry_of(server, last)
    assert list(server.get("/history").json) == [urgent, first, last]
    assert list(server.get("/history?max_items=1").json) == [last]
    server.post("/history", {"delete": [first]})
    assert list(server.get("/history").json) == [urgent, last]


def test_a_running_graph_is_interrupted(server):
    with Listener(server) as client:
        prompt_id = queue(server, graph(steps=1000, side=256), client_id=client.client)
        client.until(lambda event: event["type"] == "progress")
        assert [item[1] for item in server.get("/queue").json["queue_running"]] == [prompt_id]
        server.post("/interrupt", {"prompt_id": str(uuid.uuid4())})
        client.until(lambda event: event["type"] == "progress")
        server.post("/interrupt")
        (end,) = (event["data"] for event in client.until_end() if event["type"] == "execution_interrupted")
    assert (end["node_id"], end["node_type"]) == ("6", "KSampler")
    assert server.get(f"/api/jobs/{prompt_id}").json["status"] == "cancelled"
    picture_of(server, entry_of(server, queue(server, graph())))


def test_a_graph_that_fails_in_its_turn_is_reported(server, comfyui):
    (comfyui / "input" / "a.png").write_bytes(to_file(noise(8, 8)))
    release = hold(server)
    with Listener(server) as client:
        copy = {"1": node("LoadImage", image="a.png"), "8": node("PreviewImage", images=["1", 0])}
        prompt_id = queue(server, copy, client_id=client.client)
        (comfyui / "input" / "a.png").unlink()
        release()
        (error,) = (event["data"] for event in client.until_end() if event["type"] == "execution_error")
    assert error["node_id"] == "1" and "a.png" in error["exception_message"]
    assert entry_of(server, prompt_id)["status"]["status_str"] == "error"


# ---- Refusals ----


@pytest.mark.parametrize("is_busy", [False, True])
def test_what_cannot_fit_is_refused_before_it_is_queued(serve, comfyui, is_busy):
    server = serve("--models-dir", comfyui, "--max-ram", 0.5, program="faulty")
    if is_busy:
        hold(server)
    with Listener(server) as client:
        answer = server.post("/prompt", {"prompt": graph(side=8192), "client_id": client.client})
        assert answer.status == 400 and answer.json["node_errors"] and "MiB" in answer.body.decode()
    assert server.get("/history").json == {} and server.get("/queue").json["queue_pending"] == []


def test_bad_graphs_get_400_with_every_fault(server):
    def refusal(body):
        answer = server.post("/api/prompt", body)
        assert answer.status == 400, answer.body
        faults = {id: [e["type"] for e in node["errors"]] for id, node in answer.json["node_errors"].items()}
        return answer.json["error"]["type"], faults

    assert refusal(b"{")[0] == "invalid_prompt" and refusal({})[0] == "no_prompt"
    assert refusal({"prompt": graph(), "prompt_id": "../x"})[0] == "invalid_prompt_id"
    for odd in ([], 1, "", {"nodes": [], "links": []}):
        refusal({"prompt": odd})
    lacking = graph(steps=0) | {"3": node("VAELoader", vae_name="../diffusion_models/dit.safetensors")}
    assert refusal({"prompt": lacking})[1] == {"3": ["value_not_in_list"], "6": ["value_smaller_than_min"]}
    assert "dependency_cycle" in str(refusal({"prompt": graph(latent_image=["6", 0])})[1])
    escape = graph() | {"8": node("SaveImage", images=["7", 0], filename_prefix="../out")}
    assert "8" in refusal({"prompt": escape})[1]
    assert server.get("/history").json == {}


def test_ten_thousand_nodes(server):
    chain = {"0": node("PrimitiveString", value="deep")}
    chain |= {str(i): node("PrimitiveString", value=[str(i - 1), 0]) for i in range(1, 9999)}
    entry = entry_of(server, queue(server, chain | {"end": node("PreviewAny", source=["9998", 0])}))
    assert entry["outputs"] == {"end": {"text": ["deep"]}}, entry["status"]


# ---- Files ----


def test_uploads_keep_what_is_there(server, comfyui):
    first, second = to_file(noise(8, 8, 1)), to_file(noise(8, 8, 2))
    names = [upload(server, "a b.png", data).json["name"] for data in (first, second, first, second)]
    assert names == ["a b.png", "a b (1).png"] * 2
    assert upload(server, "a b.png", second, overwrite="true").json["name"] == "a b.png"
    assert (comfyui / "input" / "a b.png").read_bytes() == second
    answer = upload(server, "é.png", first, subfolder="clipspace", type="temp").json
    assert answer == {"name": "é.png", "subfolder": "clipspace", "type": "temp"}
    assert server.get(f"/view?filename={quote('clipspace/é.png [temp]')}").body == first
    assert (
        "a b (1).png"
        in server.get("/object_info/LoadImage").json["LoadImage"]["input"]["required"]["image"][0]
    )


def test_a_mask_becomes_its_pictures_alpha(server):
    colours, alpha = noise(8, 8, 1), noise(8, 8, 2).convert("L")
    upload(server, "a.png", to_file(colours))
    mask = Image.merge("RGBA", [alpha] * 4)
    reference = json.dumps({"filename": "a.png", "type": "input"})
    assert upload(server, "m.png", to_file(mask), "mask", original_ref=reference).status == 200

    def view(query):
        return Image.open(io.BytesIO(server.get(f"/view?filename=m.png&type=input&{query}").body))

    assert view("").tobytes() == Image.merge("RGBA", [*colours.split(), alpha]).tobytes()
    assert view("channel=rgb").tobytes() == colours.tobytes()
    assert view("channel=a").getchannel("A").tobytes() == alpha.tobytes()
    assert view("preview=webp;50").format == "WEBP"


def test_names_stay_in_their_folders(server, comfyui, tmp_path):
    picture = to_file(noise(8, 8))
    (comfyui / "secret.png").write_bytes(picture)
    (comfyui / "input" / "page.html").write_text("<script>")
    before = set(tmp_path.rglob("*"))
    for name in ("../secret.png", str(comfyui / "secret.png"), "a/../../secret.png"):
        assert upload(server, name, picture).status == 400
        assert upload(server, "a.png", picture, subfolder=os.path.dirname(name)).status == 400
        assert server.get(f"/view?type=input&filename={name}").status == 400
        assert (
            server.get(f"/view?type=input&filename=secret.png&subfolder={os.path.dirname(name)}").status
            == 400
        )
        for method in ("GET", "POST", "DELETE"):
            assert server.request(method, f"/userdata/{quote(name, safe='')}", b"x").status == 403
        load = {"1": node("LoadImage", image=name), "2": node("PreviewImage", images=["1", 0])}
        assert server.post("/prompt", {"prompt": load}).status == 400
    assert upload(server, "a.png", picture, type="models").status == 400
    assert upload(server, "a.html", b"<script>").status == 400
    assert server.get("/view?type=input&filename=page.html").status == 400
    assert set(tmp_path.rglob("*")) == before


def test_the_editors_files_and_settings_are_kept(server, comfyui):
    one, other = (
        f"/api/userdata/{quote(name, safe='')}" for name in ("workflows/move/a.json", "workflows/b.json")
    )
    assert server.post(one, b"{}").json == "workflows/move/a.json"
    assert server.post(f"{one}?overwrite=false", b"[]").status == 409
    assert server.post(other, b"[1]").status == 200
    moved = quote("workflows/c.json", safe="")
    assert server.post(f"{other}/move/{moved}").json == "workflows/c.json"
    listed = server.get("/api/userdata?dir=workflows&recurse=true&full_info=true").json
    assert [(file["path"], file["size"]) for file in listed] == [("c.json", 3), ("move/a.json", 2)]
    assert server.request("DELETE", one).status == 204 and server.get(one).status == 404
    server.post("/userdata/a.html", b"<script>")
    assert server.get("/userdata/a.html").headers["Content-Type"] == "application/octet-stream"

    server.post("/api/settings", {"a": 1})
    server.post("/api/settings/b.c", b'"x"')
    assert server.get("/api/settings/b.c").json == "x"
    assert json.loads((comfyui / "user/default/comfy.settings.json").read_text()) == {"a": 1, "b.c": "x"}


def test_user_data_is_bounded(server, comfyui):
    (comfyui / "user/default").mkdir(parents=True)
    with open(comfyui / "user/default/large", "wb") as hollow:
        hollow.truncate(1 << 30)
    answer = server.post("/userdata/more", b"x")
    assert answer.status == 507 and "1024 MiB" in answer.json["error"]


def test_lists_show_what_is_there(server, comfyui):
    (comfyui / "models/vae/more").mkdir()
    (comfyui / "models/vae/more/b.safetensors").write_bytes(b"x")
    assert server.get("/models/vae").json == ["more/b.safetensors", "vae.safetensors"]
    assert "loras" in server.get("/models").json and server.get("/models/none").status == 404
    assert server.get("/object_info/None").json == {}
    assert server.get("/system_stats").json["system"]["argv"] == []


# ---- The socket ----


def test_the_key_host_and_origin_guard_the_socket_too(serve, comfyui):
    server = serve("--models-dir", comfyui, "--api-key", "secret")
    key = {"Authorization": "Bearer secret"}
    for options, status in (({}, 401), ({"additional_headers": key, "origin": "https://a.test"}, 403)):
        with pytest.raises(InvalidStatus) as refusal:
            Listener(server, **options)
        assert refusal.value.response.status_code == status
    assert server.get("/ws", key | {"Host": "a.test"}).status == 403
    assert [server.get(path).status for path in ("/history", "/api/object_info", "/view")] == [401] * 3
    with Listener(server, additional_headers=key) as client:
        client.socket.send(json.dumps({"type": "feature_flags", "data": {}}))
        assert client.next() == {"type": "feature_flags", "data": server.get("/features", key).json}
        server.stop()
        with pytest.raises(ConnectionClosed, match="1001"):
            client.next()


def test_a_second_socket_takes_the_place_of_the_first(server):
    with Listener(server, "same") as first, Listener(server, "same") as second, Listener(server) as bystander:
        with pytest.raises(ConnectionClosed):
            first.next()
        assert "executed" in kinds(second.run(graph())[1])
        assert [bystander.next()["data"]["status"]["exec_info"]["queue_remaining"] for _ in range(2)] == [
            1,
            0,
        ]


MASK = b"\0\0\0\0"


@pytest.mark.parametrize(
    ("frame", "code"),
    [
        (b"\x81\x01a", 1002),  # not masked
        (b"\xf1\x81" + MASK + b"a", 1002),  # reserved bits
        (b"\x80\x81" + MASK + b"a", 1002),  # continues nothing
        (b"\x81\x81" + MASK + b"\xff", 1007),  # not UTF-8
        (b"\x82\xff" + struct.pack(">Q", 1 << 40) + MASK + b"a", 1009),  # too large
    ],
)
def test_a_broken_frame_closes_only_its_socket(server, frame, code):
    head = "GET /ws HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    head += "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n"
    with Listener(server) as other, socket.create_connection(("127.0.0.1", server.port), PATIENCE) as raw:
        raw.sendall(head.encode() + frame)
        answer = raw.makefile("rb").read()
        assert b"s3pPLMBiTxaQ9kYGzzhZRbK+xOo=" in answer  # RFC 6455's example
        assert answer.endswith(b"\x88\x02" + struct.pack(">H", code))
        assert "executed" in kinds(other.run(graph())[1])


def test_sd_server_has_none_of_these_routes(serve):
    assert serve("-m", "demo", program="sd-server").get("/object_info").status == 404
