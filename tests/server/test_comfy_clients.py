"""ComfyUI's own editor in Chromium, and Open WebUI's client. Both are outside programs."""

import asyncio
import io
import json
import runpy
import sys
import types
from importlib import resources
from pathlib import Path

import aiohttp
import pytest
from comfy_support import entry_of, graph, picture_of, queue
from PIL import Image
from selenium.webdriver.common.by import By
from server_support import chromium, until

OPEN_WEBUI = Path(__file__).parents[2] / "build/clients/open_webui/utils/images/comfyui.py"
EDITOR = resources.files("comfyui_frontend_package") / "static"
TEMPLATES = resources.files("comfyui_workflow_templates_json") / "templates"
TEMPLATE = "image_anima_preview"
MODELS = {
    "diffusion_models/dit": "anima-preview3-base",
    "text_encoders/encoder": "qwen_3_06b_base",
    "vae/vae": "qwen_image_vae",
}


@pytest.mark.skipif(not OPEN_WEBUI.exists(), reason="run make clients")
def test_open_webui_gets_its_picture(serve, comfyui, monkeypatch):
    server = serve("--models-dir", comfyui, "--api-key", "key")
    key = {"Authorization": "Bearer key"}

    async def create():
        async with aiohttp.ClientSession() as session:

            async def get_session():
                return session

            rest_of_it = types.SimpleNamespace(
                AIOHTTP_CLIENT_SESSION_SSL=False, JSONCodec=json, get_session=get_session
            )
            for name in ("env", "utils.json_codec", "utils.session_pool"):
                monkeypatch.setitem(sys.modules, f"open_webui.{name}", rest_of_it)
            client = types.SimpleNamespace(**runpy.run_path(str(OPEN_WEBUI)))
            fields = [
                {"type": "prompt", "node_ids": ["4"]},
                {"type": "seed", "node_ids": ["6"], "key": "seed"},
            ]
            workflow = {"workflow": json.dumps(graph()), "nodes": fields}
            form = client.ComfyUICreateImageForm(
                workflow=workflow, prompt="a hen", width=16, height=16, seed=2**50
            )
            (image,) = (await client.comfyui_create_image("", form, "user", server.url, "key"))["data"]
            async with session.get(image["url"], headers=key) as answer:
                return await answer.read()

    picture = Image.open(io.BytesIO(asyncio.run(create())))
    expected = picture_of(server, entry_of(server, queue(server, graph(2**50, "a hen"), key), key), key)
    assert picture.tobytes() == expected.tobytes()


def test_the_editor_loads_a_template_and_shows_its_picture(serve, comfyui):
    for old, new in MODELS.items():
        path = comfyui / "models" / f"{old}.safetensors"
        path.rename(path.with_name(f"{new}.safetensors"))
    server = serve("--models-dir", comfyui, "--comfy-frontend", EDITOR, "--comfy-templates", TEMPLATES)
    server.post("/api/settings", {"Comfy.TutorialCompleted": True})
    assert b"Gesso" in server.get("/gesso").body and server.get("/assets/../../__init__.py").status == 404
    with chromium("1366,768") as browser:
        script = browser.execute_script
        browser.get(f"{server.url}/?template={TEMPLATE}")
        until(lambda: script("return window.app?.graph?.nodes.some(node => node.isSubgraphNode())"))
        script("""
            const small = {width: 64, height: 64, steps: 6};
            for (const widget of app.graph.nodes.flatMap(node => node.widgets ?? []))
                widget.value = small[widget.name] ?? (widget.name == "megapixels" ? 0.1 : widget.value);
            window.shown = [];
            app.api.addEventListener("progress", event => shown.push(event.detail.value));
            window.titles = [];
            new MutationObserver(() => titles.push(document.title))
                .observe(document.querySelector("title"), {childList: true});
        """)
        until(lambda: browser.find_elements(By.CSS_SELECTOR, "[data-testid=queue-button]"))[0].click()
        (entry,) = until(lambda: server.get("/history").json).values()
        (image,) = next(iter(entry["outputs"].values()))["images"]
        pictures = "[...document.images, ...app.graph.nodes.flatMap(node => node.imgs ?? [])]"
        until(
            lambda: script(
                f"return {pictures}.some(i => i.naturalWidth && i.src.includes(arguments[0]))",
                image["filename"],
            )
        )
        assert script("return shown") == [1, 2, 3, 4, 5, 6]
        assert any("%]" in title for title in script("return titles"))
