"""Keywords into the library's settings. Which keywords there are, and of what kind, the library says."""

import ctypes as c
import difflib
import functools
import math
import numbers
import operator
import os
import sys
import warnings
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from PIL import Image

from . import _native as native
from ._errors import BadArgument, GessoWarning, checked, checked_json
from ._native import library
from ._options import IN_DIFFUSERS, OwnKeywords
from ._values import blaming, choice, in_srgb, picture_in, text, turned_like, with_rgb_profile

PREVIEWS = {"none": "none", "linear": "proj", "tiny": "tae", "full": "vae"}
DEVICES, ENGINE, JOB = {"devices"}, {"devices", "model"}, {"job"}  # the table's scopes


@functools.cache
def table() -> dict[str, dict[str, Any]]:
    return {row["name"]: row for row in checked_json(library().gesso_options)["options"]}


def advice(name: str, scopes: Collection[str]) -> str:
    """What to write in place of an unknown keyword, as more sentences; or nothing."""
    if name in IN_DIFFUSERS:
        return f", which is diffusers' name. Use {IN_DIFFUSERS[name]}."
    if name in table():
        return f". It belongs to {'a job' if table()[name]['scope'] in JOB else 'the Engine'}."
    known = [own for own, row in table().items() if row["scope"] in scopes]
    known += OwnKeywords.__annotations__ if "job" in scopes else []
    near = difflib.get_close_matches(name, known, 1, 0.75) or [own for own in known if own.startswith(name)]
    return f". Did you mean {near[0]!r}?" if near else ""


def warn(message: str) -> None:
    """Blames the nearest line outside this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, GessoWarning, stacklevel=level)


def number(value: object) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"expected a number, not {type(value).__name__}")
    return float(value)


def spelled(kind: str, value: Any) -> bytes | None:
    """A value as gesso_settings_set takes it. NaN and an empty list are none."""
    if kind == "switch":
        return b"true" if (value if isinstance(value, np.bool_) else operator.index(value)) else b"false"
    if kind == "integer":
        return b"%d" % operator.index(value)
    if kind == "number":
        return None if math.isnan(number(value)) else b"%r" % number(value)
    if kind == "numbers":
        return b",".join(b"%r" % number(item) for item in value) or None
    return text(value)


def in_the_tables_terms(values: dict[str, Any]) -> None:
    """Rewrites the keywords that mean something else in gesso.h than in the table."""
    if "defaults" in values:
        values["sd_cpp_defaults"] = choice(("official", "sd_cpp"), values.pop("defaults"))
    if "preview" in values:
        with blaming("preview"):
            values["preview"] = [*PREVIEWS.values()][choice((*PREVIEWS,), values["preview"])]
    if "hires_scale" in values:
        values.setdefault("hires", values["hires_scale"] != 0)
        if not values["hires"]:
            del values["hires_scale"]
    if isinstance(values.get("init_image"), Image.Image) and isinstance(
        values.get("mask"), Image.Image | np.ndarray
    ):
        values["mask"] = turned_like(values["mask"], values["init_image"])


class Settings:
    """A gesso_settings, with the pictures and callbacks that it points to."""

    def __init__(
        self, values: Mapping[str, Any], scopes: Collection[str], of_engine: "Settings | None" = None
    ) -> None:
        self.pointer = c.c_void_p()
        self.pictures: list[native.gesso_picture] = []
        checked(library().gesso_settings_create, of_engine and of_engine.pointer, c.byref(self.pointer))
        weakref.finalize(self, library().gesso_settings_destroy, self.pointer).atexit = False

        own = {"defaults", "loras", "lora_encoder_strengths"} if "job" in scopes else set()
        for name in values.keys() - own:
            if name not in table() or table()[name]["scope"] not in scopes and name != "from_picture":
                raise TypeError(f"unknown keyword {name!r}{advice(name, scopes)}")
        given = {name: value for name, value in values.items() if value is not None}
        in_the_tables_terms(given)
        self._add_loras(given.pop("loras", ()), given.pop("lora_encoder_strengths", None))
        for name, value in given.items():
            kind = table()[name]["kind"]
            is_single = isinstance(value, str | os.PathLike | Image.Image | np.ndarray | numbers.Real)
            if name == "references" and is_single:
                raise TypeError(f"{name}: expected a list of pictures")
            for item in value if table()[name]["repeats"] and not is_single else [value]:
                is_picture = kind.startswith("picture") or name == "from_picture"
                if is_picture and not isinstance(item, str | os.PathLike):
                    self._set_picture(name, item, bool(given.get("plain_rgb")))
                else:
                    self.set(name, item)

    def set(self, name: str, value: object) -> None:
        """Empty text stands for the default, except as a prompt or the folder of LoRAs."""
        with blaming(name):
            word = spelled(table()[name]["kind"], value)
        if word or word is not None and name.endswith(("prompt", "lora_folder")):
            checked(library().gesso_settings_set, self.pointer, name.encode(), word)

    def _set_picture(self, name: str, given: Any, is_plain: bool) -> None:
        with blaming(name):
            if name == "from_picture":
                if not isinstance(given, Image.Image):
                    raise TypeError("expected a PIL image or a path")
                parameters = given.info.get("parameters")
                picture = native.gesso_picture(parameters=parameters and text(parameters))
            elif name == "init_image" and not is_plain:
                picture = picture_in(*with_rgb_profile(given))
            else:
                picture = picture_in(in_srgb(given) if name == "references" else given)
        self.pictures.append(picture)
        checked(library().gesso_settings_set_picture, self.pointer, name.encode(), c.byref(picture))

    def _add_loras(self, loras: Any, in_encoders: Any) -> None:
        if in_encoders is not None and len(in_encoders) != len(loras):
            raise BadArgument("lora_encoder_strengths: there must be one for each of the loras")
        for index, pair in enumerate(loras.items() if isinstance(loras, Mapping) else loras):
            with blaming("loras"):
                path, strength = text(pair[0]), number(pair[1])
                in_encoder = strength if in_encoders is None else number(in_encoders[index])
            checked(library().gesso_settings_add_lora, self.pointer, path, strength, in_encoder)

    def watch(self, relays: Mapping[str, Any]) -> None:
        """The caller keeps them alive."""
        callbacks = (relays.get(name) for name in ("on_progress", "on_preview", "on_warning", "on_result"))
        library().gesso_settings_watch(self.pointer, *callbacks, None)

    def call(self, function: Callable[..., int], *arguments: object) -> list[str]:
        """Calls a function of the settings, and gives its warnings."""
        heard: list[str] = []
        relay = native.OnWarning(lambda message, user: heard.append(message.decode(errors="replace")))
        self.watch({"on_warning": relay})
        checked(function, self.pointer, *arguments)
        return heard

    def engine_options(self) -> c.c_void_p:
        options = c.c_void_p()
        for message in self.call(library().gesso_settings_engine_options, c.byref(options)):
            warn(message)
        return options
