"""Guards, limits, bad input and the command line."""

import http.client
import json
import re
import socket
import struct
import zlib
from base64 import b64encode

import pytest
from PIL import Image
from server_support import decode, encode, form, noise, to_file

NATIVE, A1111, OPENAI = "/sdcpp/v1/img_gen", "/sdapi/v1/img2img", "/v1/images/generations"
PICTURE = encode(noise(16, 16))
TINY = {"prompt": "a fox", "width": 16, "height": 16, "init_images": [PICTURE]}


@pytest.fixture(scope="module")
def server(serve_module, model_flags):
    flags = (
        "--allow-host",
        "gesso.test",
        "--allow-origin",
        "https://paint.test/",
        "--steps",
        1,
        "--cfg-scale",
        1,
    )
    return serve_module(*model_flags("anima"), *flags, "-W", 16, "-H", 16, program="sd-server")


def refusal(answer, status=400):
    assert (answer.status, answer.headers["Content-Type"]) == (status, "application/json"), answer.body
    return answer.json["error"]


# ---- Guards ----


def test_hosts(server):
    for host in ("localhost:1", "LOCALHOST", "a.localhost", "[::1]:80", "192.0.2.1:1234", "Gesso.test:80"):
        assert server.get("/health", {"Host": host}).status == 200, host
    for host in ("evil.test", "localhost.evil.test", "127.0.0.1.evil.test", "gesso.test.evil.test"):
        assert refusal(server.get("/health", {"Host": f"{host}:80"}), 403).endswith(f"--allow-host {host}")
    for host in ("localhost:80@evil.test", "[::1]evil.test", "a" * 300 + ".localhost", ":"):
        refusal(server.get("/health", {"Host": host}), 403)


def test_origins(server):
    for origin in ("http://localhost:5173", "http://[::1]", "https://paint.test", "https://gesso.test"):
        answer = server.request("OPTIONS", OPENAI, headers={"Origin": origin, "Host": "gesso.test"})
        assert (answer.status, answer.headers["Access-Control-Allow-Origin"]) == (204, origin)
    before = server.metrics()["gesso_images_total"]
    for origin in (
        "https://evil.test",
        "null",
        "http://paint.test",
        "http://localhost.evil.test",
        "http://192.0.2.1",
    ):
        answer = server.post(OPENAI, TINY, {"Origin": origin, "Content-Type": "text/plain"})
        assert refusal(answer, 403).endswith(f"--allow-origin {origin}")
        assert "Access-Control-Allow-Origin" not in answer.headers
    assert server.metrics()["gesso_images_total"] == before


@pytest.mark.parametrize("how", [{"env": {"GESSO_API_KEY": "s3:cret"}}, {}])
def test_the_key(serve, how):
    server = serve("demo", *([] if how else ["--api-key", "s3:cret"]), **how)
    basic = {key: "Basic " + b64encode(b"anyone:" + key.encode()).decode() for key in ("s3:cret", "s3")}
    for given in ("Bearer s3:cret", "bearer s3:cret", basic["s3:cret"]):
        assert server.get("/v1/models", {"Authorization": given}).status == 200
    for given in (
        "",
        "Bearer ",
        "Bearer s3:cre",
        "Bearer s3:crets",
        "Bearer s3:creT",
        basic["s3"],
        "Basic ?",
    ):
        refusal(server.post(NATIVE, TINY, {"Authorization": given}), 401)
    assert [server.get(path).status for path in ("/", "/health", "/metrics")] == [200, 200, 401]
    assert "s3:cret" not in server.log()


def test_routes_and_methods(server):
    for path in (
        "/nothing",
        "/page/../openapi.json",
        "/page/%2e%2e%2fopenapi.json",
        "/sdcpp/v1/jobs/",
        "/page/x",
    ):
        refusal(server.get(path), 404)
    wrong = server.get(NATIVE)
    assert (wrong.status, wrong.headers["Allow"]) == (405, "POST, OPTIONS")
    assert server.request("OPTIONS", "/anything").status == 204
    head = server.request("HEAD", "/")
    assert (head.status, head.body, head.headers["Content-Type"]) == (200, b"", "text/html; charset=utf-8")
    assert "default-src 'none'" in head.headers["Content-Security-Policy"]
    assert refusal(server.post("/sdcpp/v1/vid_gen", {})) == "loaded model does not support vid_gen"


# ---- Bad input ----


def huge_png(side):
    """Only its header is as large."""
    data = to_file(Image.new("L", (1, 1)))
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return b64encode(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]).decode()


BAD_BODIES = {
    b"": "empty",
    b"{": "not valid JSON",
    b"[]": "not a JSON object",
    b'{"prompt": "\xff"}': "not valid JSON",
    b'{"prompt": "a\\u0000"}': "not valid JSON",
    b'{"a": ' + b"[" * 32 + b"]" * 32 + b"}": "nested more than 32",
    b'{"a": [' + b"0," * 100_000 + b"0]}": "more than 100000 values",
}

SIGMAS = [1 - i / 101 for i in range(101)]

BAD_FIELDS = [
    (NATIVE, {"width": 8193}, "width must be from 1 to 8192"),
    (NATIVE, {"width": 16.5}, "width needs a whole number"),
    (NATIVE, {"prompt": 5}, "prompt needs a string"),
    (NATIVE, {"prompt": "a" * (2**20 + 1)}, "the limit is 1 MiB"),
    (NATIVE, {"ref_image_args": "a" * (2**20 + 1)}, "ref_image_args has 1048577 bytes"),
    (A1111, {"prompt": "a" * (2**20 + 1)}, "prompt has 1048577 bytes"),
    (NATIVE, {"image_preprocess": ["a"] * 17}, "at most 16 rules"),
    (NATIVE, {"sample_params": {"custom_sigmas": SIGMAS}}, "sample_params.custom_sigmas gives 101 steps"),
    (NATIVE, {"hires": {"enabled": True, "custom_sigmas": SIGMAS}}, "hires.custom_sigmas gives 101 steps"),
    (NATIVE, {"hires": {"enabled": True, "upscaler": "x"}}, "hires.upscaler: 'x' is not one of"),
    (NATIVE, {"ref_images": [PICTURE], "ref_image_args": "a=b"}, "ref_image_args a=b: Gesso does not"),
    (NATIVE, {"strength": 1.1}, "strength must be from 0 to 1"),
    (NATIVE, {"seed": [1]}, "seed needs a number"),
    (NATIVE, {"sample_params": 4}, "sample_params needs an object"),
    (NATIVE, {"sample_params": {"custom_sigmas": [0.2, 0.9]}}, "sigma"),
    (NATIVE, {"output_format": "gif"}, "output_format needs png"),
    (NATIVE, {"preview": "tae"}, "--taesd"),
    (NATIVE, {"init_image": "not base64!"}, "init_image: the text is not base64"),
    (NATIVE, {"init_image": PICTURE[:100]}, "init_image: "),
    (NATIVE, {"init_image": huge_png(10_001)}, "past the limit of 100000000 pixels"),
    (NATIVE, {"mask_image": PICTURE}, "mask_image needs the picture to repaint. Give it as init_image."),
    (NATIVE, {"ref_images": PICTURE}, "ref_images needs a list"),
    (NATIVE, {"ref_images": [PICTURE] * 17}, "at most 16"),
    (NATIVE, {"control_image": PICTURE}, "takes no picture of its own"),
    (NATIVE, {"lora": [{"path": "fox.safetensors"}]}, "--lora-model-dir"),
    (A1111, {"mask": [PICTURE]}, "mask needs a picture"),
    (A1111, {"init_images": None}, "init_images"),
    (A1111, {"sampler_name": "Restart"}, "sampler_name: 'Restart' is not one of"),
    (A1111, {"batch_size": 8, "n_iter": 8, "width": 4096, "height": 4096}, "may take 4096 MiB"),
    (A1111, {"restore_faces": True}, "restore_faces: Gesso does not support"),
    (A1111, {"width": 0}, "width must be from 1"),
    (A1111, {"steps": "many"}, "steps needs a whole number"),
    (A1111, {"batch_size": 8, "n_iter": 9}, "72 pictures"),
    (OPENAI, {"prompt": None}, "needs a prompt"),
    (OPENAI, {"size": "99999999999x16"}, "size must be from 1 to 8192"),
    (OPENAI, {"stream": True}, "stream: Gesso does not support"),
    (
        OPENAI,
        {"prompt": "a<sd_cpp_extra_args>{</sd_cpp_extra_args>"},
        "<sd_cpp_extra_args> is not valid JSON",
    ),
]


def test_bad_bodies(server):
    for body, message in BAD_BODIES.items():
        for path in (NATIVE, A1111, OPENAI):
            assert message in refusal(server.post(path, body))
    brackets = server.post("/gesso/v1/plan", {"prompt": 'a"', "unknown": '\\"' + "[," * 200_000})
    assert brackets.status == 200


def test_bad_fields(server):
    for path, body, message in BAD_FIELDS:
        assert message in refusal(server.post(path, TINY | body))


def test_bad_forms(server):
    prompt, image = ("prompt", "a fox"), ("image", to_file(noise(16, 16)))
    whole, headers = form([prompt, image])
    for request, message in (
        ((TINY,), "multipart/form-data"),
        (form([prompt]), "needs an image"),
        (form([image]), "needs a prompt"),
        (form([prompt, image, ("image", b"text")]), "image: the file is not a PNG"),
        (form([prompt, ("image", b""), image]), "image: the file is empty"),
        (form([prompt, image, ("mask", b"")]), "mask: the file is empty"),
        (form([("prompt", b"\xff"), image]), "prompt is not UTF-8"),
        (form([prompt, image, *[("x", "y")] * 127]), "more than 128 parts"),
        ((whole[:-40], headers), "cut short"),
    ):
        assert message in refusal(server.post("/v1/images/edits", *request))


def test_a_part_may_begin_anywhere_in_the_readers_buffer(server):
    """The buffer has 16 KiB. A part that was split in two would be refused as empty."""
    for padding in range(2**14 - 240, 2**14 - 80):
        parts = [("x", "y" * padding), ("image", b"text"), ("prompt", "a")]
        assert "not a PNG" in refusal(server.post("/v1/images/edits", *form(parts)))


def test_the_steps_of_a_second_pass_are_clamped(server):
    for path, name, body in (
        ("/gesso/v1/plan", "hires.steps", {"hires": {"enabled": True, "steps": 101}}),
        ("/sdapi/v1/txt2img", "hr_second_pass_steps", {"hr_second_pass_steps": 101, "hr_steps": 1}),
    ):
        warnings = server.post(path, TINY | {"enable_hr": True} | body).json["warnings"]
        assert warnings == [f"{name} is from 1 to 100, so 101 is taken as 100"]
    most = {"sample_params": {"custom_sigmas": [*SIGMAS[:100], 0]}}
    assert server.post("/gesso/v1/plan", most).status == 200


def test_extra_arguments_do_not_count_as_the_prompts_length(server):
    block = json.dumps({"init_image": PICTURE, "unknown": "a" * 2**20})
    assert server.post(OPENAI, {"prompt": f"a<sd_cpp_extra_args>{block}</sd_cpp_extra_args>"}).status == 200


def test_a_body_past_the_limit(server):
    assert "64 MiB" in refusal(server.post(NATIVE, headers={"Content-Length": str(2**26 + 1)}), 413)
    assert "64 MiB" in refusal(server.post(NATIVE, iter([b" " * 2**20] * 65)), 413)


def test_what_is_tolerated_is_warned_of(server):
    body = {"steps": 0, "width": 17.0, "sampler_name": "N/A", "seed": None}
    quiet = {"alwayson_scripts": {"ControlNet": {"args": []}}, "styles": [], "model": 5, "unknown": {}}
    assert "warnings" not in server.post(A1111, TINY | quiet).json
    warnings = server.post(A1111, TINY | body).json["warnings"]
    expected = ("0 is taken as 1", "'N/A' is unknown", "17x16 to 24x16")
    for warning, words in zip(warnings, expected, strict=True):
        assert words in warning and warning in server.log()


def test_a_clients_usual_settings_on_a_distilled_model_are_warned_of(serve, server):
    demo, usual = serve("demo"), {"sample_params": {"sample_steps": 20, "guidance": {"txt_cfg": 7}}}
    (warning,) = demo.post("/gesso/v1/plan", usual).json["warnings"]
    assert "distilled for 4 steps at CFG scale 1. 20 steps at CFG scale 7" in warning
    assert demo.post("/gesso/v1/plan", {}).json["warnings"] == []
    assert server.post("/gesso/v1/plan", usual).json["warnings"] == []


def test_gesso_serve_answers_errors_as_openai_does(serve):
    demo = serve("demo")
    assert refusal(demo.post(OPENAI, {})) == {
        "message": "the request needs a prompt",
        "type": "invalid_request_error",
    }
    assert refusal(demo.post("/sdapi/v1/txt2img", {"steps": "many"})).startswith("steps needs")


def test_an_answer_gives_the_time_of_each_stage(server):
    stages = re.findall(r"(\w+);dur=\d+\.\d", server.post(OPENAI, TINY).headers["Server-Timing"])
    assert stages == ["load", "encode", "sample", "decode"]


def test_random_seeds_differ(server):
    seeds = {json.loads(server.post(A1111, TINY).json["info"])["seed"] for _ in range(3)}
    assert len(seeds) == 3


def test_text_stays_text(server):
    text = '<script>alert("x")</script>\r\nX-Forged: 1\n[ERROR] forged\x1b[2J \u009b'
    job = server.generate(TINY | {"prompt": text, "sample_params": {"sample_method": text}})
    assert decode(job["result"]["images"][0]["b64_json"]).text["parameters"].startswith(text + "\n")
    for echo in ('"\\u0000"', "\\u0000", '\\"'):  # as the mark of a picture in an answer is spelled
        answer = server.post(A1111, TINY | {"prompt": echo, "batch_size": 2}).json
        assert (answer["parameters"]["prompt"], len(set(answer["images"]))) == (echo, 2)
    answers = [
        server.post(NATIVE, {"lora": [{"path": text}]}),
        server.get("/sdapi/v1/txt2img%0d%0aX-Forged:%201"),
    ]
    answers += [server.get("/sdcpp/v1/jobs/%0d%0aX-Forged:%201%0a[ERROR]%20forged/cancel")]
    assert text in refusal(answers[0])
    for answer in answers:
        assert "X-Forged" not in answer.headers and answer.headers["X-Content-Type-Options"] == "nosniff"
    log = server.log()
    assert log.count("\\x0a[ERROR] forged") == 3
    assert not re.search(r"[\r\n](X-Forged|\[ERROR\] forged)|\x1b\[2J|\u009b", log)


# ---- The command line ----


def test_a_connection_serves_many_requests(server):
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    for path, status in ((OPENAI, 200), ("/nothing", 404), (OPENAI, 200)):
        connection.request("POST", path, json.dumps(TINY))
        response = connection.getresponse()
        assert (response.status, response.will_close, bool(response.read())) == (status, False, True)
    connection.close()


def test_the_defaults_can_be_posted_back(server):
    capabilities = server.get("/sdcpp/v1/capabilities").json
    defaults = capabilities["defaults"]
    assert defaults == capabilities["defaults_by_mode"]["img_gen"]
    assert (defaults["width"], defaults["seed"], defaults["sample_params"]["scheduler"]) == (
        16,
        42,
        "default",
    )
    assert server.generate(defaults)["result"]["images"] == server.generate({})["result"]["images"]


def test_the_log_that_front_ends_read(server):
    server.generate(TINY)
    words = ["loading diffusion model from", "listening on: ", "generate_image 16x16", "sampling using Euler"]
    words += [
        "generating image: 1/1 - seed",
        "=| 1/1 - ",
        "sampling completed",
        "generate_image completed in",
    ]
    assert re.search(".*".join(map(re.escape, words)), server.log(), re.DOTALL)


def test_a_page_of_ones_own(serve, tmp_path):
    (tmp_path / "own.html").write_text("<p>mine")
    assert serve("demo", "--serve-html-path", tmp_path / "own.html").get("/").body == b"<p>mine"


def test_bad_command_lines(run, tmp_path):
    assert "--listen-port" in run("sd-server", "--help").stdout
    assert "stable-diffusion.cpp version" in run("sd-server", "--version").stdout
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, message in (
            (["demo", "--listen-port", taken.getsockname()[1]], "Address already in use"),
            (["demo", "--instance", "a/b"], "letters or digits"),
            (["demo", "--api-key", ""], "is empty"),
            (["--models-dir", tmp_path], "holds no model"),
        ):
            done = run("gesso", "serve", "--listen-port", 0, *flags, status=1)
            assert message in done.stderr and "listening on" not in done.stdout
