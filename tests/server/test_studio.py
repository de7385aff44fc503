"""A day's work on the page, from a ComfyUI folder and with no flag but the port."""

import json
import os
import shutil
import sys
import zipfile
from importlib import resources
from pathlib import Path

import numpy as np
import pytest
from page_support import MARKUP, STEPS
from PIL import Image, PngImagePlugin
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select
from server_support import decode, encode, noise

TESTS = Path(__file__).parents[1]
sys.path[:0] = [
    str(TESTS / folder) for folder in ("comfy", "control", "edit", "families", "formats", "vision")
]
import graph_models  # noqa: E402
import vision_models  # noqa: E402

AXE = (resources.files("selenium_axe_python") / "axe-core/axe.min.js").read_text()


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    models = home / "ComfyUI/models"
    for kit in ("sd1", "sdxl"):
        graph_models.write_kit(home / "ComfyUI", kit)
    (models / "checkpoints/sdxl.safetensors").rename(models / "checkpoints/myMixXL_v9.safetensors")
    (models / "loras/style.json").write_text(json.dumps({"activation text": MARKUP.replace("\n", " ")}))
    noise(32, 32).save(models / "loras/style.preview.png")
    for folder in ("upscale_models", "ultralytics/bbox"):
        (models / folder).mkdir(parents=True)
    shutil.copy(TESTS / "upscale/data/real-x2.pth", models / "upscale_models")
    vision_models.write_detector(
        models / "ultralytics/bbox/face.pt", vision_models.yolov8(**vision_models.YOLO)
    )
    return home


@pytest.fixture
def start(serve, home, tmp_path):
    """Each server runs in the same folder."""
    folders = {"HOME": home, "XDG_CACHE_HOME": tmp_path / "cache", "XDG_DATA_HOME": tmp_path / "data"}
    return lambda *flags, **more: serve(
        *flags, env={k: str(v) for k, v in folders.items()}, cwd=tmp_path, **more
    )


def assert_accessible(page):
    findings = page.script(
        f"{AXE}; return axe.run().then(r => r.violations.map(v => [v.impact, v.id, v.nodes[0].html]))"
    )
    assert [finding for finding in findings if finding[0] in ("serious", "critical")] == []


def choose_model(page, name):
    page.pick("#models", name)
    page.until(lambda: page.all("#model", "value") == [name])
    for selector, value in (("[name=width]", 64), ("[name=height]", 64), (STEPS, 2), ("[name=seed]", 7)):
        page.type(selector, value)


def confirm(page, button, dialog):
    page[button].click()
    page.until(lambda: page.all(f"{dialog}[open]"))
    assert_accessible(page)
    page[f"{dialog} .primary"].click()


def test_a_days_work(blank, start, tmp_path):
    page, server = blank, start()
    page.open(server)
    choose_model(page, "myMixXL_v9")
    page["#add-lora"].click()
    page.until(lambda: page.all("#entries img[src]"))
    assert_accessible(page)
    page.press(Keys.ESCAPE)
    page.pick("#add-lora", "style")
    page.type("#prompt", "a heron")
    page[".triggers button"].click()
    (prompt,) = page.all("#prompt", "value")
    assert prompt == "a heron, " + MARKUP.replace("\n", " ")

    def made(**fields):
        body = {
            "model": "myMixXL_v9",
            "prompt": prompt,
            "width": 64,
            "height": 64,
            "seed": 7,
            "sample_params": {"sample_steps": 2},
        }
        return decode(server.generate(body | fields)["result"]["images"][0]["b64_json"]).tobytes()

    page["#grid summary"].click()
    Select(page["#grid-across"]).select_by_value("lora")
    page.type("#grid-across-values", "0-1[2]")
    sheet = page.generate(3)
    page["#gallery"].send_keys(Keys.ARROW_RIGHT)
    page.until(lambda: page["#caption-settings"].text.startswith("64 × 64"))
    cell = page.picture()
    assert cell.tobytes() == made(lora=[{"path": "style", "multiplier": 1}]) != made()
    assert sheet.width > 2 * 64 and np.asarray(sheet)[:20].min() < 128  # the labels
    Select(page["#grid-across"]).select_by_value("")

    page["#as-start"].click()
    page.until(lambda: page.all("#mask-dialog[open]"))
    page.press("+", "+", "+", Keys.SPACE)
    assert (
        page.script(
            "const pane = document.querySelector('#mask-pane'); return pane.scrollWidth / pane.clientWidth"
        )
        > 1.9
    )
    assert_accessible(page)
    page["#mask-done"].click()
    page.until(lambda: page["#start-mask"].is_displayed())
    repainted = np.asarray(page.generate())
    changed = (repainted != np.asarray(cell)).any(axis=2)
    assert changed[30:34, 30:34].all() and not changed[:24].any()

    wide = page.make(lambda: confirm(page, "#outpaint", "#outpaint-dialog"))
    assert wide.size == (96, 64) and np.array_equal(np.asarray(wide)[:, 16:80], repainted)
    assert page.make(lambda: confirm(page, "#upscale", "#upscale-dialog")).size == (192, 128)
    page.assert_all_is_text()
    assert_accessible(page)

    page.type("#prompt", "a badger")
    page["#remove-start"].click()
    badger = page.generate()
    server.stop()
    server = start(port=server.port)
    page.open(server)  # as another browser would, with nothing stored
    page.type("#search", "BADGER")
    page.until(lambda: page.titles() == ["a badger"])
    page["#gallery [role=option]"].click()
    page["#restore"].click()
    page.until(lambda: page.all("#prompt", "value") == ["a badger"])
    assert page.generate().tobytes() == badger.tobytes()
    assert len(list((tmp_path / "outputs").glob("*.png"))) == 8


def test_controls_regions_variations_and_faces(blank, start):
    page, server = blank, start("--ad-size", 64)
    page.open(server)
    choose_model(page, "sd1")
    page.type("#prompt", "a hen")
    plain = page.generate()
    varied = page.make(page["#vary"].click)
    assert varied.tobytes() != plain.tobytes() and "seed 7" in page["#caption-settings"].text

    page["#more-actions summary"].click()
    page["#as-control"].click()
    body = {
        "controlnet_module": "canny",
        "controlnet_processor_res": 64,
        "controlnet_input_images": [encode(varied)],
    }
    edges = decode(server.post("/controlnet/detect", body).json["images"][0])
    page.until(
        lambda: page.all("#controls img") and page.picture("#controls img").tobytes() == edges.tobytes()
    )
    body = {
        "model": "sd1",
        "prompt": "a hen",
        "width": 64,
        "height": 64,
        "seed": 7,
        "sample_params": {"sample_steps": 2},
    }
    job = server.generate(body | {"control_net": "net", "control_image": encode(edges)})
    controlled = page.generate().tobytes()
    assert controlled == decode(job["result"]["images"][0]["b64_json"]).tobytes() != plain.tobytes()

    page["#add-region"].click()
    page.until(lambda: page.all("#mask-dialog[open]"))
    page.press(Keys.SPACE)
    page["#mask-done"].click()
    page.until(lambda: page.all("#regions li"))
    page.press("a fox")
    assert_accessible(page)
    regional = page.generate()
    assert regional.tobytes() != controlled
    fixed = page.make(page["#fix-faces"].click)
    assert fixed.size == (64, 64) and fixed.tobytes() != regional.tobytes()


def test_the_queue_is_reordered_while_an_older_picture_stays(blank, serve, model_flags):
    page, server = blank, serve(*model_flags("anima"), "-W", 32, "-H", 32, "--steps", 2, program="faulty")
    page.open(server)
    for prompt in ("older", "hold", "first", "second", "third"):
        page.type("#prompt", prompt)
        page.generate() if prompt == "older" else page["#generate"].click()
    page["#gallery [role=option]"].click()
    page["#queue summary"].click()

    def press(row, button, order):
        page.driver.find_elements(By.CSS_SELECTOR, f"#queue li:nth-child({row}) button")[button].click()
        page.until(lambda: [text.split()[0] for text in page.all("#queue span")] == order)

    page.until(lambda: len(page.all("#queue li")) == 4)
    assert_accessible(page)
    press(4, 0, ["hold", "third", "first", "second"])
    press(3, 1, ["hold", "third", "second", "first"])
    page["#queue .current button:last-child"].click()
    page.until(lambda: page.titles() == ["first", "second", "third", "older"])
    assert page.all("#caption-prompt") == ["older"]


def test_a_preset_is_kept(blank, serve):
    page = blank
    page.open(serve("demo"))
    page.type(STEPS, 3)
    page["#presets summary"].click()
    page.type("#preset-name", "<b>quick")
    page["#save-preset"].click()
    page.type(STEPS, 9)
    page.reload()
    page.type("#prompt", "mine")
    page["#presets summary"].click()
    Select(page["#preset"]).select_by_value("<b>quick")
    page.until(lambda: page.all(f"#prompt, {STEPS}", "value") == ["mine", "3"])
    page.assert_all_is_text()


def test_ten_thousand_pictures_are_browsed_starred_compared_and_exported(blank, serve, tmp_path):
    folder = tmp_path / "out"
    folder.mkdir()
    for number in range(10000):
        chunks = PngImagePlugin.PngInfo()
        chunks.add_text("parameters", f"number {number:05}\nSteps: 1, Sampler: Euler, Seed: 1")
        Image.new("RGB", (4, 4), (number % 256, number // 256, 0)).save(
            folder / f"{number}.png", pnginfo=chunks
        )
        os.utime(folder / f"{number}.png", (number + 1, number + 1))
    (folder / "9999.png").rename(folder / f"{MARKUP}.png")
    page = blank
    page.driver.execute_cdp_cmd(
        "Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)}
    )
    page.open(serve("demo", "--output-dir", folder))
    page.until(lambda: page.count() == 10000 and page.all("#gallery-note") == [""])
    page["#gallery"].send_keys(Keys.END)
    page.until(lambda: page.all("#caption-prompt") == ["number 00000"])
    assert len(page.titles()) < 100
    page.press("s")
    page.until(lambda: (folder / ".stars/0.png").exists())
    page.press(Keys.SPACE, Keys.HOME)
    page.until(lambda: page.all("#caption-prompt") == ["number 09999"])
    page.press(Keys.SPACE)
    page.until(lambda: page["#compare"].is_enabled())
    page["#compare"].click()
    page.until(lambda: page.all("#panes img", "alt") == ["number 00000", "number 09999"])
    ActionChains(page.driver).scroll_from_origin(
        ScrollOrigin.from_element(page["#panes .pane"], 90, 0), 0, -100
    ).perform()
    page.until(lambda: len(set(lefts := page.all("#panes .pane", "scrollLeft"))) == 1 and lefts[0] > 0)
    assert_accessible(page)
    page.press(Keys.ESCAPE)
    page["#export"].click()
    page.until((tmp_path / "pictures.zip").exists)
    assert zipfile.ZipFile(tmp_path / "pictures.zip").namelist() == ["0.png", f"{MARKUP}.png"]
    page["#only-starred"].click()
    page.until(lambda: page.titles() == ["number 00000"])
    page.assert_all_is_text()


@pytest.mark.parametrize("flags", [("demo", "--output-dir", ""), ("-m", "demo")], ids=["gesso", "sd-server"])
def test_a_server_without_a_gallery_leaves_it_to_the_browser(blank, serve, flags):
    page = blank
    page.open(
        serve(
            *flags, "--steps", 1, "-W", 64, "-H", 64, program="gesso" if flags[0] == "demo" else "sd-server"
        )
    )
    picture = page.generate()
    page["#star"].click()
    page.until(lambda: page.all("#gallery .starred"))
    page.reload()
    page.until(lambda: page.all("#gallery .starred") and page.all("#picture[src]"))
    assert page.picture().tobytes() == picture.tobytes()
