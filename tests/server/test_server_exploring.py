"""Variation seeds and dynamic prompts through the server, held to the command line's pictures."""

import json

from PIL import Image
from server_support import decode

SMALL = {"width": 32, "height": 32, "steps": 2, "seed": 1, "batch_size": 3}
FLAGS = ("-W", 32, "-H", 32, "--steps", 2, "-s", 1, "-b", 3, "--prompt-weights", "--backend", "cpu", "-t", 1)


def test_each_picture_has_its_own_prompt_or_variation(serve, run, tmp_path):
    (tmp_path / "colour.txt").write_text("red\ngreen\nblue\nyellow\n")
    server = serve("demo", "--backend", "cpu", "-t", 1, "--wildcard-dir", tmp_path)

    def info_for(prompt, fields, *flags):
        answer = server.post("/sdapi/v1/txt2img", SMALL | {"prompt": prompt} | fields).json
        flags = (*FLAGS, *flags, "--wildcard-dir", tmp_path, "--json")
        saved = json.loads(run("gesso", "run", "demo", "-p", prompt, *flags, cwd=tmp_path).stdout)["images"]
        expected = [Image.open(tmp_path / image["path"]).tobytes() for image in saved]
        assert [decode(image).tobytes() for image in answer["images"]] == expected
        return json.loads(answer["info"]), saved

    info, saved = info_for("a __colour__ {circle|square}", {})
    assert info["all_prompts"] == [image["prompt"] for image in saved] and len({*info["all_prompts"]}) > 1
    assert info["all_seeds"] == [1, 2, 3]
    varied = ("--variation-seed", 9, "--variation-strength", 0.5)
    info, _ = info_for("a circle", {"subseed": 9, "subseed_strength": 0.5}, *varied)
    assert (info["all_seeds"], info["all_subseeds"]) == ([1, 1, 1], [9, 10, 11])
