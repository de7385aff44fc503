"""What needs no engine."""

from __future__ import annotations

import ctypes as c
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import _native as native
from ._calls import Turns
from ._errors import checked, checked_json
from ._native import library
from ._objects import engine_options
from ._options import DeviceOptions, ListName, Path
from ._values import choice, fill, refuse_unknown, text

if TYPE_CHECKING:
    from typing_extensions import Unpack


def version() -> str:
    return str(library().gesso_version(), "ascii")


def names(which: ListName) -> list[str]:
    """The names that an option accepts."""
    number = choice(native.LISTS, which)
    found = (library().gesso_list_name(number, index) for index in itertools.count())
    return [name.decode() for name in itertools.takewhile(bool, found)]


def devices() -> dict[str, Any]:
    """The devices, and why a back end has none."""
    return checked_json(library().gesso_devices)


def check_device(**options: Unpack[DeviceOptions]) -> dict[str, Any]:
    """Runs the kernel cases on a device. It has passed if "failures" is empty."""
    refuse_unknown(options, DeviceOptions)
    return checked_json(library().gesso_check_device, c.byref(engine_options(options)))


def inspect(path: Path) -> dict[str, Any]:
    """What a weight file holds."""
    return checked_json(library().gesso_inspect, text(path))


def convert(
    input: Path | None,
    output: Path,
    *,
    diffusion_model: Path | None = None,
    text_encoder: Path | None = None,
    autoencoder: Path | None = None,
    clip_l: Path | None = None,
    clip_g: Path | None = None,
    weight_type: str | None = None,
    type_rules: str | None = None,
    threads: int | None = None,
    on_progress: Callable[[int, int], object] | None = None,
) -> None:
    """Writes a weight file as GGUF, whole or not at all. `on_progress` gets bytes done and their total."""
    turns = Turns()

    def relay(done_bytes: int, total_bytes: int, user: object) -> bool:
        return not turns.post(lambda: on_progress and on_progress(done_bytes, total_bytes))

    struct = native.gesso_convert_options(c.sizeof(native.gesso_convert_options))
    fill(
        struct,
        dict(input=input, output=output, weight_type=weight_type, type_rules=type_rules, threads=threads),
    )
    fill(struct, dict(diffusion_model=diffusion_model, text_encoder=text_encoder, autoencoder=autoencoder))
    fill(struct, dict(clip_l=clip_l, clip_g=clip_g))
    struct.on_progress = native.OnBytes(relay)
    turns.run(lambda: checked(library().gesso_convert, c.byref(struct)))
