"""The built-in page, driven in Chromium. Its pictures are compared with those of the native API."""

import base64
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pictures
import pytest
from page_support import MARKUP, STEPS
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import Select
from server_support import decode, encode, noise

sys.path.insert(0, str(Path(__file__).parents[1] / "demo"))
from shape_classifier import classify  # noqa: E402

LORA = f"{MARKUP}.safetensors"
SMALL = {"prompt": "a cat", "width": 64, "height": 32, "seed": 5}
START = noise(64, 32, 1)


@pytest.fixture(scope="module")
def server(serve_module, tiny_models, anima_lora_dir, tmp_path_factory):
    """Anima comes first, then klein and Krea2. The prompts "hold" and "fail" are commands: see faulty.c."""
    folder = tmp_path_factory.mktemp("loras")
    shutil.copy(anima_lora_dir / "fox.safetensors", folder / LORA)
    flags = ("-p", "a cat", "-W", 64, "-H", 32, "-s", 5, "--steps", 1, "--cfg-scale", 1)
    return serve_module("--models-dir", tiny_models, "--lora-model-dir", folder, *flags, program="faulty")


@pytest.fixture
def page(blank, server):
    for path in Path(server.folder.name).glob("outputs/*.png"):
        path.unlink()
    blank.open(server)
    return blank


@pytest.fixture
def made(server):
    """The PNG, in base64, that the native API makes of SMALL with these fields."""
    return lambda **fields: server.generate(SMALL | fields)["result"]["images"][0]["b64_json"]


def same(picture, png):
    return np.array_equal(picture, decode(png).convert("RGB"))


def test_demo_draws_on_a_phone_with_no_outside_request(blank, serve):
    demo = serve("demo")
    phone = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": True}
    blank.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        blank.open(demo)
        blank["#generate"].click()
        blank.until(lambda: blank.all("#picture[src]"))
        assert classify(blank.picture())[:3] == ("red", "triangle", "white")
        assert blank.all("html", "scrollWidth") == [360]
        urls = blank.script("return performance.getEntriesByType('resource').map(entry => entry.name)")
        assert urls and all(url.startswith(f"{demo.url}/") for url in urls)
    finally:
        blank.driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_gallery_restores_settings_after_a_reload_and_text_stays_text(page, made):
    seed = 2**64 - 2
    page.type("#prompt", MARKUP)
    page.type("[name=seed]", seed)
    page.type("#count", 2)
    page.pick("#add-lora", MARKUP)
    page.type("#loras input", 0.5)
    asked = {"prompt": MARKUP, "lora": [{"path": LORA, "multiplier": 0.5}]}
    assert same(page.generate(2), made(**asked, seed=str(seed + 1)))
    assert page.all("#caption-prompt") == [MARKUP] and page.all("#loras span") == [MARKUP]
    assert page["#download"].get_attribute("download") == f"img-src-x-onerror-window-{seed + 1}.png"
    page.assert_all_is_text()

    page.type("#prompt", "another")
    page.type(STEPS, 2)
    page["#loras button"].click()
    page.reload()
    assert page.all("#prompt", "value") == ["another"]
    page.until(lambda: page.titles() == [MARKUP] * 2)
    page["#gallery"].send_keys(Keys.ARROW_RIGHT)
    page.until(lambda: f"seed {seed}" in page["#caption-settings"].text)
    page["#restore"].click()
    page.until(lambda: page.all("#prompt", "value") == [MARKUP])
    page.type("#count", 1)
    assert same(page.generate(), made(**asked, seed=str(seed)))

    page["#gallery"].send_keys(Keys.DELETE)
    page.until(lambda: page.count() == 2)
    page["#notices .link:not([hidden])"].click()
    page.until(lambda: page.count() == 3)


def test_preview_progress_and_cancel(page, server):
    for selector, value in (("#prompt", "hold"), (STEPS, 4), ("#count", 2)):
        page.type(selector, value)
    page["#generate"].click()
    page.until(lambda: re.fullmatch("Step 1 of 4 .* 1 more", page["#status"].text))
    page.until(lambda: page.all("#preview", "naturalWidth") == [64 // 8])
    assert page["#preview"].is_displayed() and 0 < page.all("#progress", "value")[0] < 1
    page.reload()
    page.until(lambda: "1 more" in page["#status"].text)
    page.press(Keys.ESCAPE, Keys.ESCAPE)
    page.type("#prompt", "time for the server to hear of it")
    assert server.get("/health").json["queued"] == 1
    page["#cancel"].click()
    page.until(lambda: page.all("#running[hidden]"))
    assert page.all("#notices p") == ["Cancelled."] and page.count() == 0
    health = server.get("/health").json
    assert (health["generating"], health["queued"]) == (False, 0)

    page.type("#prompt", "fail")
    page.type("#count", 1)
    page["#generate"].click()
    (shown,) = page.until(lambda: page.all("#notices .error p"))
    assert shown in server.log()


def test_references_are_dropped_and_chosen_for_a_model_that_takes_them(page, made, tmp_path):
    assert not page["#references-section"].is_displayed()
    Select(page["#model"]).select_by_value("klein")
    page.until(lambda: page["#references-section"].is_displayed())
    other = noise(32, 48, 2)
    other.save(tmp_path / "other.png")
    page.drop("reference", MARKUP, encode(START))
    page.until(lambda: page.all("#references img", "alt") == [MARKUP])
    page.choose("reference", tmp_path / "other.png")
    page.until(lambda: len(page.all("#references img")) == 2)
    page.drop("reference", MARKUP, encode(START)[:40])
    assert page.until(lambda: page.all("#notices p")) == [f"{MARKUP} is damaged, or too large to open."]
    page.assert_all_is_text()
    assert same(page.generate(), made(model="klein", ref_images=[encode(START), encode(other)]))


def test_only_what_is_painted_changes(page):
    page.drop("start", "start.png", encode(START))
    page.until(lambda: page["#paint"].is_displayed())
    page["#paint"].click()
    page.until(lambda: page.all("#mask-dialog[open]"))
    canvas = page["#mask"]
    unit = canvas.size["width"] / 64
    for x in (-24, 24):  # from the centre; the second stroke is undone
        stroke = ActionChains(page.driver, duration=0).move_to_element_with_offset(
            canvas, x * unit, -8 * unit
        )
        stroke.click_and_hold().move_by_offset(0, int(16 * unit)).release().perform()
    page.press(Keys.CONTROL, "z")
    page.press(*[Keys.ARROW_LEFT] * 4, Keys.SPACE)  # half a brush each, from (56, 24) to (38, 24)
    page["#mask-done"].click()
    page.until(lambda: page["#start-mask"].is_displayed())

    changed = (np.asarray(page.generate()) != np.asarray(START)).any(axis=2)
    assert changed[8:24, 5:11].all() and changed[22:26, 36:40].all()
    changed[2:30, 2:14] = changed[18:30, 32:44] = False
    assert not changed.any()


def test_a_change_of_model_keeps_what_the_user_has_set(blank, serve, tiny_models, anima_lora_dir):
    page = blank
    page.open(serve("--models-dir", tiny_models, "--lora-model-dir", anima_lora_dir))
    page["#more summary"].click()
    usual_steps, usual_cfg = page.all(f"{STEPS}, [name$=txt_cfg]", "value")
    typed = {"#prompt": "a hen", "[name=negative_prompt]": "blur", "[name=seed]": "7", "[name=width]": "96"}
    typed[STEPS] = usual_steps
    for selector, text in typed.items():
        page.type(selector, text)
    page.pick("#add-lora", "fox")
    page.reload()
    Select(page["#model"]).select_by_value("klein")
    page.until(lambda: page["#references-section"].is_displayed())
    assert {selector: page.all(selector, "value")[0] for selector in typed} == typed
    assert page.all("#loras span") == ["fox"]
    assert page.all("[name$=txt_cfg]", "value") == ["1"] != [usual_cfg]


def test_a_reload_keeps_the_pictures_and_a_mask_that_is_being_painted(page):
    page.drop("start", "start.png", encode(START))
    page.until(lambda: page["#paint"].is_displayed())
    page.type("#count", 3)
    page["#paint"].click()
    page.until(lambda: page.all("#mask-dialog[open]"))
    page.press(Keys.SPACE)
    page.until(
        lambda: page.script("return import('/page/store.js').then(m => m.recallInputs()).then(i => !!i.mask)")
    )
    page.reload()
    assert page["#start-mask"].is_displayed() and page.all("#count", "value") == ["3"]
    page["#remove-start"].click()
    page["#notices .link:not([hidden])"].click()
    page.type("#count", 1)
    changed = (np.asarray(page.generate()) != np.asarray(START)).any(axis=2)
    assert changed[14:18, 30:34].all() and not changed[:, :24].any()


def test_a_picture_outlasts_a_restart_of_the_server(blank, serve, model_flags, tmp_path):
    """The first picture is finished while no page asks for it. The second is made after the restart."""
    flags = (*model_flags("anima"), "-W", 32, "-H", 32, "--steps", 2, "--output-dir", tmp_path)
    first = serve(*flags, program="faulty")
    page = blank
    page.open(first)
    for prompt in ("pause 5", "hold"):
        page.type("#prompt", prompt)
        page.type("[name=seed]", 5)
        page["#generate"].click()
        page.until(lambda: "Step 1" in page["#status"].text)
    page.until(
        lambda: page.script("return import('/page/store.js').then(m => m.recall()).then(r => r.length == 2)")
    )
    page.driver.get("about:blank")
    (Path(first.folder.name) / "go").touch()
    (saved,) = page.until(lambda: list(tmp_path.glob("job_*.png")))
    first.stop()

    page.driver.get(serve(*flags, port=first.port).url)
    page.until(lambda: page.titles() == ["hold", "pause 5"] and page.all("#running[hidden]"))
    page["#gallery"].send_keys(Keys.END)
    page.until(lambda: np.array_equal(page.picture(), Image.open(saved)))


def test_a_gallery_of_the_first_release_opens_and_repeats(blank, serve, tiny_models):
    """That release made the picture of this record, from START."""
    old = Path(__file__).parent / "data" / "varied-0.1.0.png"
    settings = SMALL | {
        "model": "anima",
        "prompt": "a(cat)",
        "strength": 0.5,
        "lora": [],
        "prompt_weights": False,
    }
    settings["sample_params"] = {"sample_steps": 4, "sample_method": "er_sde", "guidance": {"txt_cfg": 1}}
    code = """const [settings, picture, start] = arguments;
        const [{fromBase64}, {keep}] = await Promise.all([import("/page/api.js"), import("/page/store.js")]);
        const inputs = {references: [], start: fromBase64(start), mask: null};
        await keep({id: "job_1", created: 1, settings, inputs, picture: fromBase64(picture), seconds: 1});"""
    page = blank
    page.open(serve(tiny_models / "anima", "--backend", "cpu", "--precision", "f32"))
    page.script(code, settings, base64.b64encode(old.read_bytes()).decode(), encode(START))
    page.reload()
    page.until(lambda: page["#restore"].is_displayed())
    page["#restore"].click()
    page.until(lambda: page["#start"].is_displayed())
    pictures.assert_close(np.asarray(page.generate()), pictures.read(old), "f32")


def test_a_saved_picture_restores_settings_that_have_no_field(page, made):
    sampling = {"sample_steps": 3, "sample_method": "euler_a", "eta": 0.5}
    saved = made(prompt=MARKUP, width=32, seed=77, rng="cpu", sample_params=sampling)
    page.drop("settings", MARKUP, saved)
    assert page.until(lambda: page.all("#notices p")) == [f"Restored the settings of {MARKUP}."]
    assert sorted(page["#extras span"].text.split("; ")) == ["rng cpu", "sample_params.eta 0.5"]
    assert same(page.generate(), saved)


def test_memory_bar_follows_the_plan_and_shows_a_refusal(page, server):
    page.type("[name=width]", 2048)
    (device,) = server.post("/gesso/v1/plan", SMALL | {"width": 2048}).json["devices"]
    page.until(lambda: f"work {device['work_bytes'] / 2**20:.1f} MiB" in page.all(".legend li"))
    share = float(page.script("return parseFloat(document.querySelector('.bar .work').style.width)"))
    assert share == pytest.approx(100 * device["work_bytes"] / device["available_bytes"], rel=1e-4)
    page.type("[name=width]", 9000)
    refusal = server.post("/gesso/v1/plan", SMALL | {"width": 9000}).json["error"]
    page.until(lambda: page.all("#plan-note.bad") == [refusal])
    page["#generate"].click()
    page.until(lambda: page.all("#notices .error p") == [refusal])


def test_page_asks_for_the_api_key(blank, serve, model_flags):
    blank.open(
        serve(*model_flags("anima"), "--api-key", "sésame", "-W", 32, "-H", 32, "--steps", 1),
        "#key-dialog[open]",
    )
    blank.press("wrong", Keys.ENTER)
    blank.until(lambda: blank["#key-refused"].is_displayed())
    blank.press("sésame", Keys.ENTER)
    blank.until(lambda: blank.all("#generate:enabled"))
    assert blank.generate().size == (32, 32)
