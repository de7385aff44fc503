"""What the command line has, from Python. The expected pictures and texts are the command line's."""

import json
import locale
import subprocess
import warnings

import gesso
import numpy as np
import pytest
from edit.edits import scene
from PIL import Image

pytestmark = pytest.mark.usefixtures("built")

SMALL = {"width": 32, "height": 32, "steps": 2}
CPU = {"device": "cpu", "threads": 1}
ON_CPU = ("--backend", "cpu", "-t", 1)


@pytest.fixture
def demo():
    with gesso.Engine("demo", **CPU) as engine:
        yield engine


def test_a_picture_and_its_metadata_are_the_command_lines(demo, run, tmp_path):
    scene(32, 32).save(tmp_path / "in.png")
    flags = ("-p", "a red circle", "-W", 32, "-H", 32, "--steps", 2, "-s", 5, "--circular", "--hires")
    run("gesso", "run", "demo", *ON_CPU, *flags, "-i", "in.png", "--sampling-method", "Euler a", cwd=tmp_path)
    expected = Image.open(tmp_path / "output.png")
    more = {"circular": True, "hires": True, "init_image": tmp_path / "in.png", "sampler": "Euler a"}
    picture = demo.generate("a red circle", **SMALL, seed=5, **more)
    assert (picture.tobytes(), picture.info["parameters"]) == (
        expected.tobytes(),
        expected.info["parameters"],
    )


def test_a_random_seed_is_recorded_and_repeats_everywhere(demo, run, tmp_path):
    made = [demo.generate("a red circle", **SMALL, seed=-1, cfg_scale=2.5) for _ in range(3)]
    assert len({gesso.read_settings(picture)["seed"] for picture in made}) > 1
    first, path = made[0], tmp_path / "first.png"
    gesso.save(first, path)
    run("gesso", "run", "--from", path, *ON_CPU, cwd=tmp_path)
    again = [
        Image.open(tmp_path / "output.png"),
        gesso.repeat(path, **CPU),
        demo.generate(from_picture=first),
    ]
    again.append(demo.generate(**gesso.read_settings(path)))
    assert [picture.tobytes() for picture in again] == [first.tobytes()] * 4
    assert gesso.repeat(first, **CPU, width=48).size == (48, 32)


def test_metadata_can_be_left_out(demo):
    picture = demo.generate("a", **SMALL, no_metadata=True)
    assert "parameters" not in picture.info
    with pytest.raises(gesso.BadFile, match="records no parameters"):
        demo.generate(from_picture=picture)


def test_the_settings_of_another_programs_picture():
    picture = Image.new("RGB", (8, 8))
    picture.info["parameters"] = (
        "a fox\nNegative prompt: blur\nSteps: 12, Sampler: DPM++ 2M, Schedule type: Karras, CFG scale: 5.5, "
        "Seed: 18446744073709551615, Size: 640x384, Seed resize from: 3x3"
    )
    with pytest.warns(gesso.GessoWarning, match="not applied: Seed resize from"):
        found = gesso.read_settings(picture)
    expected = {
        "prompt": "a fox",
        "negative_prompt": "blur",
        "steps": 12,
        "sampler": "dpm++2m",
        "cfg_scale": 5.5,
    }
    expected |= {"scheduler": "karras", "seed": 2**64 - 1, "width": 640, "height": 384}
    assert found.items() >= expected.items()


def test_a_lone_denoiser_finds_its_parts(tiny_models, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GESSO_HOME", str(tmp_path))
    names = {
        "dit": "diffusion_models/mine",
        "encoder": "text_encoders/qwen_3_06b_base",
        "vae": "vae/qwen_image_vae",
    }
    paths = [tmp_path / "comfy" / f"{name}.safetensors" for name in names.values()]
    for part, path in zip(names, paths, strict=True):
        path.parent.mkdir(parents=True)
        path.symlink_to(tiny_models / "anima" / f"{part}.safetensors")
    assert [part["path"] for part in gesso.Engine(paths[0], **CPU).describe()["parts"]] == [*map(str, paths)]
    paths[2].unlink()
    with pytest.raises(gesso.IoError, match="Name its file with `autoencoder`, or download it"):
        gesso.Engine(paths[0], **CPU)


def test_the_list_of_models_is_the_command_lines(run, tmp_path, monkeypatch):
    monkeypatch.setenv("GESSO_HOME", str(tmp_path))
    assert gesso.models() == json.loads(run("gesso", "list", "--json").stdout)


def test_verify_is_the_command_lines(run, tmp_path):
    flags = ("-W", 32, "-H", 32, "--steps", 2, "--json")
    expected = json.loads(run("gesso", "verify", "demo", *ON_CPU, *flags, cwd=tmp_path).stdout)
    result = gesso.verify("demo", **CPU, **SMALL)
    assert result["agrees"] and result["job"] == expected["job"]
    for picture, name in zip(result["pictures"], expected["pictures"], strict=True):
        assert np.array_equal(picture, Image.open(tmp_path / name))


def test_a_keyword_without_effect_warns(demo):
    with pytest.warns(gesso.GessoWarning, match="`mask_blur` without `mask` changes nothing"):
        demo.job("a", **SMALL, mask_blur=2)


def test_a_locale_with_decimal_commas_changes_nothing(demo, tmp_path, monkeypatch):
    def paint():
        picture = demo.generate("a", **SMALL, cfg_scale=1.5, init_image=scene(32, 32), sigmas=[0.9, 0.5])
        return picture.tobytes(), picture.info, gesso.read_settings(picture)

    source = 'LC_NUMERIC\ndecimal_point ","\nthousands_sep ""\ngrouping -1\nEND LC_NUMERIC\n'
    subprocess.run(["localedef", "-c", tmp_path / "commas"], input=source.encode(), capture_output=True)
    if not (tmp_path / "commas/LC_NUMERIC").exists():
        pytest.skip("localedef cannot make a locale here")
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    with warnings.catch_warnings(action="ignore"):  # that the picture does not hold its init picture
        expected = paint()
        locale.setlocale(locale.LC_NUMERIC, "commas")
        try:
            assert locale.localeconv()["decimal_point"] == "," and paint() == expected
        finally:
            locale.setlocale(locale.LC_NUMERIC, "C")
