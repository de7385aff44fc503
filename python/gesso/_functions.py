"""What needs no engine of the caller's."""

from __future__ import annotations

import ctypes as c
import itertools
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from PIL import Image

from . import _native as native
from ._calls import Turns
from ._errors import checked, checked_json
from ._keywords import AllOptions, DeviceOptions
from ._native import library
from ._objects import Engine
from ._options import ListName, Path, Picture
from ._settings import DEVICES, ENGINE, JOB, Settings, table, warn
from ._values import choice, fill, image_out, picture_in, text, with_rgb_profile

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
    settings = Settings(options, DEVICES)
    return checked_json(library().gesso_check_device, settings.engine_options())


def models() -> dict[str, Any]:
    """What `gesso list --json` prints: your own files under "library", and those to pull under "models"."""
    return checked_json(library().gesso_models)


def options() -> list[dict[str, Any]]:
    """Every option, with its type, range, default and flags."""
    return list(checked_json(library().gesso_options)["options"])


def save(picture: Picture, path: Path) -> None:
    """Writes a PNG, JPEG or WebP file with the picture's profile and its info["parameters"]."""
    parameters = picture.info.get("parameters") if isinstance(picture, Image.Image) else None
    checked(
        library().gesso_picture_save, c.byref(picture_in(*with_rgb_profile(picture), parameters)), text(path)
    )


def json_of(settings: Settings, function: Callable[..., int], *more: object) -> dict[str, Any]:
    result = c.c_char_p()
    try:
        for message in settings.call(function, c.byref(result), *more):
            warn(message)
        return dict(json.loads(result.value or b""))
    finally:
        library().gesso_free(result)


def read_settings(picture: Image.Image | Path) -> dict[str, Any]:
    """The options that a picture of Gesso, stable-diffusion.cpp, A1111 or Forge records."""
    found = json_of(Settings({"from_picture": picture}, JOB), library().gesso_settings_describe)
    found.pop("from_picture", None)
    return found | {name: int(found[name]) for name in ("seed", "variation_seed") if name in found}


def repeat(
    picture: Image.Image | Path,
    model: Path | None = None,
    prompt: str | None = None,
    **changes: Unpack[AllOptions],
) -> Image.Image:
    """Makes a picture again from its metadata, as `gesso run --from` does. Keywords override its settings."""
    of_engine = {name for name, row in table().items() if row["scope"] in ENGINE}
    values: dict[str, Any] = {**changes, "from_picture": picture}
    with Engine(
        model, **{name: values[name] for name in values.keys() & (of_engine | {"from_picture"})}
    ) as engine:
        return engine.generate(prompt, **{name: values[name] for name in values.keys() - of_engine})


def verify(
    model: Path | None = None, prompt: str | None = None, **options: Unpack[AllOptions]
) -> dict[str, Any]:
    """Compares a small job with the same in f32, as `gesso verify` does. "agrees" is the verdict.
    "pictures" has the two results; the first is None if that job failed."""
    settings = Settings({"model": model, "prompt": prompt, **options}, ENGINE | JOB)
    images = native.Image(), native.Image()
    try:
        result = json_of(settings, library().gesso_settings_verify, *map(c.byref, images))
        return result | {"pictures": [image_out(image.contents) if image else None for image in images]}
    finally:
        for image in images:
            library().gesso_image_free(image)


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
