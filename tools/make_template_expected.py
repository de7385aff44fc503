"""Makes tests/comfy/templates/converted.json.gz: ComfyUI's official templates, as its own editor sends them.

    python tools/make_template_expected.py COMFYUI_URL GESSO_URL

Run it in the tests' environment, which has the editor and the templates, beside ComfyUI 0.30.0 and
`gesso serve`. The editor is given ComfyUI's descriptions of the nodes, and Gesso's only for the nodes
that are newer than that ComfyUI. The templates are Comfy Org's, under the MIT licence.
"""

import functools
import gzip
import http.server
import json
import shutil
import sys
import threading
import time
import urllib.request
from importlib import resources
from pathlib import Path

from selenium import webdriver

FOLDER = Path(__file__).resolve().parents[1] / "tests/comfy/templates"
CONVERT = """const [text, done] = arguments;
app.loadGraphData(JSON.parse(text), true, false).then(() => app.graphToPrompt())
    .then(p => done(JSON.stringify(p.output)))"""


class Editor(http.server.SimpleHTTPRequestHandler):
    """The editor's files, and the few routes without which it does not start."""

    answers: dict[str, object] = {
        "/api/users": {"storage": "server", "migrated": True},
        "/api/settings": {"Comfy.TutorialCompleted": True},
        "/api/extensions": [],
    }

    def do_GET(self) -> None:
        if self.path not in self.answers:
            return super().do_GET()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(self.answers[self.path]).encode())

    def log_message(self, *_: object) -> None:
        pass


def main() -> None:
    comfyui, gesso = (json.load(urllib.request.urlopen(f"{url}/object_info")) for url in sys.argv[1:3])
    Editor.answers["/api/object_info"] = gesso | comfyui
    files = functools.partial(Editor, directory=str(resources.files("comfyui_frontend_package") / "static"))
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), files)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    options = webdriver.ChromeOptions()
    for flag in ("headless", "no-sandbox", "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"):
        options.add_argument(f"--{flag}")
    templates = resources.files("comfyui_workflow_templates_json") / "templates"
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        browser.get(f"http://127.0.0.1:{server.server_port}/")
        while not browser.execute_script("return !!window.app?.graph"):
            time.sleep(1)
        converted = {
            name: json.loads(browser.execute_async_script(CONVERT, (templates / f"{name}.json").read_text()))
            for name in (FOLDER / "names.txt").read_text().split()
        }
    (FOLDER / "converted.json.gz").write_bytes(gzip.compress(json.dumps(converted).encode(), mtime=0))


if __name__ == "__main__":
    main()
