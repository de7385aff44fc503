"""gesso_comfy.h: a workflow of ComfyUI, from its file to its pictures."""

from __future__ import annotations

import contextlib
import ctypes as c
import io
import json
import pathlib
import secrets
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from PIL import Image

from . import _native as native
from ._calls import Handle, Turns
from ._errors import checked
from ._keywords import DeviceOptions
from ._native import library
from ._objects import relays
from ._options import Path, Progress
from ._settings import DEVICES, Settings
from ._values import fill, text

if TYPE_CHECKING:
    from typing_extensions import Unpack


def cancel(job: c.c_void_p) -> None:
    library().gesso_job_cancel(library().gesso_comfy_job_plan(job))


def run_comfy_workflow(
    workflow: Path,
    folder: Path | None = None,
    changes: Mapping[str, object] | None = None,
    *,
    input_folder: Path | None = None,
    on_progress: Callable[[Progress], object] | None = None,
    on_warning: Callable[[str], object] | None = None,
    **options: Unpack[DeviceOptions],
) -> list[Image.Image]:
    """Runs a ComfyUI workflow, and gives the pictures that it would save, or else those that it previews.

    `workflow` is its JSON file, in either format, or a picture that ComfyUI made. `folder` is ComfyUI's, or
    its models folder. `changes` sets inputs, as in {"3.seed": 7}. Input pictures are in `input_folder`: by
    default ComfyUI's, or else the workflow's own. No file is written.
    """
    data = pathlib.Path(workflow).read_bytes()
    inputs, models = pathlib.Path(workflow).parent, folder and pathlib.Path(folder)
    if isinstance(models, pathlib.Path) and (models / "models").is_dir():
        inputs, models = models / "input", models / "models"
    settings = Settings(options, DEVICES)
    opening = native.gesso_comfy_options(
        c.sizeof(native.gesso_comfy_options), settings.engine_options().value
    )
    fill(opening, dict(models_folder=models, input_folder=input_folder or inputs))
    fill(opening, dict(output_folder=".", temp_folder="."))  # on_file takes what would go there
    words = [
        text(f"{key}={v if isinstance(v, str) else json.dumps(v)}") for key, v in (changes or {}).items()
    ]
    saved: list[bytes] = []
    previews: list[bytes] = []

    def on_file(node: bytes, name: bytes, is_preview: int, file: int, size: int, *rest: object) -> int:
        (previews if is_preview else saved).append(c.string_at(file, size))
        return 0

    turns, job = Turns(), Handle(library().gesso_comfy_job_destroy, cancel)
    callbacks: dict[str, Any] = relays(turns, {"on_progress": on_progress, "on_warning": on_warning})
    running = native.gesso_comfy_job_options(
        c.sizeof(native.gesso_comfy_job_options), on_file=native.OnFile(on_file), **callbacks
    )

    def work() -> None:
        lib = library()
        session, graph, nodes, editors = c.c_void_p(), c.c_void_p(), c.c_char_p(), c.c_char_p()
        with contextlib.ExitStack() as stack:
            stack.callback(lib.gesso_comfy_close, session)
            stack.callback(lib.gesso_free, nodes)
            stack.callback(lib.gesso_free, editors)
            stack.callback(lib.gesso_comfy_graph_destroy, graph)
            stack.callback(job.free)
            checked(lib.gesso_comfy_open, c.byref(opening), c.byref(session))
            listed, seed = (c.c_char_p * (len(words) + 1))(*words), secrets.randbits(64)
            checked(
                lib.gesso_comfy_convert,
                session,
                data,
                len(data),
                listed,
                seed,
                *map(c.byref, (nodes, editors)),
            )
            checked(lib.gesso_comfy_read, session, nodes, len(nodes.value or b""), None, c.byref(graph), None)
            running.extra_pnginfo = editors.value
            checked(lib.gesso_comfy_plan, graph, c.byref(running), c.byref(job.pointer), None)
            checked(lib.gesso_comfy_run, job.live())

    turns.run(work, job.cancel)
    return [Image.open(io.BytesIO(file)) for file in saved or previews]
