"""Has Krita AI Diffusion's own client paint through a server, without Krita and with its checks on.

    python tools/run_krita_client.py PLUGIN_FOLDER URL CANVAS.png OUTPUT_FOLDER

The folder is a checkout of Acly/krita-ai-diffusion 1.53, with the package websockets at
ai_diffusion/websockets/src/websockets. This needs PyQt5. The server has the folder that
tests/comfy/krita_cases.py writes. The output has each job's picture, the graphs that were sent in
graphs.json, and their pictures in sent/. tests/comfy/krita has those last two.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PyQt5.QtCore import QCoreApplication, QEventLoop

APPLICATION = QCoreApplication([])  # the plugin makes timers as it is imported
sys.path.insert(0, sys.argv[1])

from ai_diffusion import eventloop  # noqa: E402
from ai_diffusion.backend import api, workflow  # noqa: E402
from ai_diffusion.backend.client import ClientEvent  # noqa: E402
from ai_diffusion.backend.comfy_client import ComfyClient  # noqa: E402
from ai_diffusion.backend.resources import Arch  # noqa: E402
from ai_diffusion.files import FileCollection, FileLibrary  # noqa: E402
from ai_diffusion.image import Bounds, Extent, Image, Mask  # noqa: E402
from ai_diffusion.settings import PerformanceSettings, settings  # noqa: E402
from ai_diffusion.style import Style  # noqa: E402

SIDE = 64
WHOLE, SELECTION = Bounds(0, 0, SIDE, SIDE), Bounds(8, 8, 48, 48)
STYLES = {"klein": ("flux2-klein", Arch.flux2_4b), "sdxl": ("digital-artwork-xl", Arch.sdxl)}
Kind = api.WorkflowKind


def jobs_of(client: Any, family: str, canvas: Any) -> Iterator[tuple[str, Any]]:
    """The plugin's own style for the family, at a small size and with few steps."""
    name, arch = STYLES[family]
    style = Style.load(Path(sys.argv[1]) / f"ai_diffusion/styles/{name}.json")
    style.checkpoints = [f"{family}.safetensors"]
    style.sampler_steps = style.live_sampler_steps = 4
    files = FileLibrary(FileCollection(), FileCollection())

    def job(
        kind: Any, picture: Any, text: str = "a fox", regions: Any = (), side: int = SIDE, **more: Any
    ) -> Any:
        style.preferred_resolution = side
        given = api.ConditioningInput(text, regions=list(regions))
        prompts = workflow.prepare_prompts(given, style, 7, arch, files=files).conditioning
        performance = PerformanceSettings(batch_size=1)
        return workflow.prepare(kind, picture, prompts, style, 7, client.models, files, performance, **more)

    def selected(mode: Any, text: str = "a fox", strength: float = 1) -> Any:
        inpaint = workflow.detect_inpaint(mode, SELECTION, arch, api.ConditioningInput(text), strength)
        inpaint.grow, inpaint.feather, inpaint.blend = 4, 5, 4
        kind = Kind.inpaint if strength == 1 else Kind.refine_region
        mask = Mask.rectangle(Bounds(12, 12, 36, 36), SELECTION)
        return job(kind, canvas, text, mask=mask, inpaint=inpaint, strength=strength)

    yield "generate", job(Kind.generate, canvas.extent)
    yield "live", job(Kind.refine, canvas, strength=0.5, is_live=True)
    yield "refine", job(Kind.refine, canvas, strength=0.5)
    yield "refine-selection", selected(api.InpaintMode.fill, strength=0.5)
    yield "fill", selected(api.InpaintMode.fill)
    yield "expand", selected(api.InpaintMode.expand)
    enlarging = api.UpscaleInput(client.models.default_upscaler, tile_overlap=16)
    small = Image.scale(canvas, Extent(64, 32))
    yield (
        "upscale",
        job(Kind.upscale_tiled, small, side=224, strength=0.5, upscale_factor=2, upscale=enlarging),
    )
    if arch is Arch.sdxl:
        halves = {"a tree": Bounds(0, 0, 32, SIDE), "a river": Bounds(24, 32, 40, 32)}
        regions = [
            api.RegionInput(Mask.rectangle(at, WHOLE).to_image(), at, text) for text, at in halves.items()
        ]
        yield "regions", job(Kind.generate, canvas.extent, regions=regions)
        yield "fill-without-prompt", selected(api.InpaintMode.fill, "")


async def paint(url: str, canvas: Any, output: Path) -> None:
    assert settings.check_server_resources
    client = ComfyClient(url)
    await client.connect()
    async for _ in client.discover_models(refresh=False):
        pass
    messages, graphs = client.listen(), {}
    while (await anext(messages)).event is not ClientEvent.connected:
        pass
    (output / "sent").mkdir(parents=True, exist_ok=True)
    for family, (_, arch) in STYLES.items():
        assert client.supports_arch(arch), client.missing_resources
        for name, work in jobs_of(client, family, canvas):
            sent = workflow.create(work, client.models)
            graphs[f"{family}-{name}"] = sent.root
            for picture, data in sent.image_data.items():
                (output / "sent" / f"{picture}.png").write_bytes(bytes(data))
            await client.enqueue(work)
            while (message := await anext(messages)).event is not ClientEvent.finished:
                assert message.event is not ClientEvent.error, f"{family}-{name}: {message.error}"
            message.images[0].save(output / f"{family}-{name}.png")
            print(f"{family}-{name}: {message.images[0].extent}", flush=True)
    lines = [
        f"{json.dumps(name)}: {json.dumps(graph, separators=(',', ':'))}" for name, graph in graphs.items()
    ]
    (output / "graphs.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    await client.disconnect()


def main() -> None:
    url, canvas, output = sys.argv[2:]
    eventloop.setup()
    task = eventloop.run(paint(url, Image.scale(Image.load(canvas), WHOLE.extent), Path(output)))
    while not task.done():
        APPLICATION.processEvents(QEventLoop.WaitForMoreEvents)
    task.result()


if __name__ == "__main__":
    main()
