"""The public headers, for ctypes. tests/python/test_layout.py holds it to them. Options are set by name, so
gesso_engine_options and gesso_request are opaque here."""

import ctypes as c
import functools
import os
from pathlib import Path
from typing import Any, Final, get_args

from ._options import ListName

PACKAGE = Path(__file__).resolve().parent


def fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class Bytes(c.c_void_p):
    """A `const void *`."""


class Opaque(c.c_void_p):
    """A pointer to a struct or a function whose type the package does not need."""


class gesso_error(c.Structure):
    _fields_ = fields((c.c_int, "status"), (c.c_char * 2044, "message"))


class gesso_image(c.Structure):
    _fields_ = fields((c.c_int, "width height channels"), (c.c_char_p, "pixels"))


class gesso_picture(c.Structure):
    _fields_ = fields(
        (gesso_image, "image"), (Bytes, "profile"), (c.c_size_t, "profile_bytes"), (c.c_char_p, "parameters")
    )


class gesso_progress(c.Structure):
    _fields_ = fields(
        (c.c_int, "stage done total"), (c.c_double, "seconds"), (c.c_int, "picture trials_done trials_total")
    )


Image = c.POINTER(gesso_image)
Floats = c.POINTER(c.c_float)
OnResult = c.CFUNCTYPE(c.c_int, c.c_void_p, c.c_int, c.c_void_p, c.c_void_p)
OnProgress = c.CFUNCTYPE(None, c.POINTER(gesso_progress), c.c_void_p)
OnPreview = c.CFUNCTYPE(None, Image, c.c_int, c.c_void_p)
OnWarning = c.CFUNCTYPE(None, c.c_char_p, c.c_void_p)
OnFile = c.CFUNCTYPE(c.c_int, c.c_char_p, c.c_char_p, c.c_int, c.c_void_p, c.c_size_t, c.c_void_p, c.c_void_p)
OnBytes = c.CFUNCTYPE(c.c_int, c.c_int64, c.c_int64, c.c_void_p)


class gesso_value(c.Structure):
    _fields_ = fields((c.c_int, "id"))


class gesso_argument(c.Structure):
    _fields_ = fields(
        (c.c_char_p, "name"),
        (gesso_value, "value"),
        (c.c_double, "number"),
        (c.c_char_p, "text"),
        (c.c_uint64, "seed"),
        (Floats, "numbers"),
        (c.c_size_t, "count"),
    )


class gesso_job_options(c.Structure):
    _fields_ = fields(
        (c.c_size_t, "size"),
        (c.c_int, "batch_count"),
        (c.c_char_p, "output_format"),
        (OnProgress, "on_progress"),
        (OnPreview, "on_preview"),
        (OnWarning, "on_warning"),
        (OnResult, "on_result"),
        (c.c_void_p, "user"),
    )


class gesso_comfy_options(c.Structure):
    _fields_ = fields(
        (c.c_size_t, "size"),
        (Opaque, "engine"),
        (c.c_char_p, "models_folder input_folder output_folder temp_folder"),
        (Opaque, "get_picture put_picture"),
        (c.c_void_p, "user"),
    )


class gesso_comfy_job_options(c.Structure):
    _fields_ = fields(
        (c.c_size_t, "size"),
        (c.c_char_p, "extra_pnginfo output_folder"),
        (c.c_int, "preview no_metadata"),
        (Opaque, "on_cached on_executing on_step on_preview on_executed"),
        (OnProgress, "on_progress"),
        (OnWarning, "on_warning"),
        (OnFile, "on_file"),
        (c.c_void_p, "user"),
    )


class gesso_result(c.Structure):
    _fields_ = fields(
        (gesso_picture, "picture"), (Floats, "values"), (c.c_int, "channels frames height width")
    )


class gesso_convert_options(c.Structure):
    _fields_ = fields(
        (c.c_size_t, "size"),
        (c.c_char_p, "input output weight_type type_rules"),
        (c.c_int, "threads"),
        (OnBytes, "on_progress"),
        (c.c_void_p, "user"),
        (c.c_char_p, "diffusion_model text_encoder autoencoder clip_l clip_g"),
    )


# The members of each enum, in the order of their values and without their prefix.
LISTS: Final = get_args(ListName)
STAGES: Final = ("load", "encode", "sample", "decode")

P = c.c_void_p  # any pointer
FUNCTIONS: dict[str, tuple[Any, ...]] = {  # the result, then the parameters
    "gesso_version": (c.c_char_p,),
    "gesso_list_name": (c.c_char_p, c.c_int, c.c_int),
    "gesso_devices": (c.c_int, P, P),
    "gesso_check_device": (c.c_int, P, P, P),
    "gesso_inspect": (c.c_int, P, P, P),
    "gesso_free": (None, P),
    "gesso_image_free": (None, P),
    "gesso_engine_close": (None, P),
    "gesso_engine_check_files": (c.c_int, P, P),
    "gesso_engine_describe": (c.c_int, P, P, P),
    "gesso_job_create": (c.c_int, P, P, P, P),
    "gesso_job_destroy": (None, P),
    "gesso_job_run": (c.c_int, P, P),
    "gesso_job_cancel": (None, P),
    "gesso_job_rescue": (c.c_int, P),
    "gesso_job_picture": (c.POINTER(gesso_picture), P),
    "gesso_job_report": (c.c_int, P, P, P),
    "gesso_job_explain": (c.c_int, P, P, P),
    "gesso_upscaler_open": (c.c_int, P, P, P),
    "gesso_upscaler_close": (None, P),
    "gesso_upscaler_factor": (c.c_int, P),
    "gesso_upscaler_run": (c.c_int, P, P, P, P),
    "gesso_upscaler_cancel": (None, P),
    "gesso_convert": (c.c_int, P, P),
    "gesso_picture_save": (c.c_int, P, P, P),
    "gesso_options": (c.c_int, P, P),
    "gesso_models": (c.c_int, P, P),
    "gesso_settings_create": (c.c_int, P, P, P),
    "gesso_settings_destroy": (None, P),
    "gesso_settings_set": (c.c_int, P, P, P, P),
    "gesso_settings_set_picture": (c.c_int, P, P, P, P),
    "gesso_settings_add_lora": (c.c_int, P, P, c.c_float, c.c_float, P),
    "gesso_settings_watch": (None, P, P, P, P, P, P),
    "gesso_settings_describe": (c.c_int, P, P, P),
    "gesso_settings_engine_options": (c.c_int, P, P, P),
    "gesso_settings_open_engine": (c.c_int, P, P, P),
    "gesso_settings_request": (c.c_int, P, P, P, P),
    "gesso_settings_parameters": (c.c_int, P, P, c.c_int, P, P),
    "gesso_settings_verify": (c.c_int, P, P, P, P, P),
    "gesso_runtime_open": (c.c_int, P, P, P),
    "gesso_runtime_close": (None, P),
    "gesso_model_open": (c.c_int, P, P, P, P),
    "gesso_model_open_upscaler": (c.c_int, P, P, P, P),
    "gesso_model_open_vision": (c.c_int, P, P, P, P),
    "gesso_model_close": (None, P),
    "gesso_model_describe": (c.c_int, P, P, P),
    "gesso_workflow_create": (c.c_int, P, P, P),
    "gesso_workflow_destroy": (None, P),
    "gesso_workflow_add": (gesso_value, P, P, P),
    "gesso_workflow_model": (gesso_value, P, P),
    "gesso_workflow_picture": (gesso_value, P, P),
    "gesso_workflow_latent": (gesso_value, P, gesso_value, c.c_int, c.c_int, c.c_int, P),
    "gesso_workflow_preprocess": (gesso_value, P, gesso_value, P, gesso_value),
    "gesso_workflow_keep": (None, P, gesso_value),
    "gesso_workflow_check": (c.c_int, P, P),
    "gesso_node_kinds": (c.c_int, P, P),
    "gesso_job_plan": (c.c_int, P, P, P, P),
    "gesso_job_result": (c.c_int, P, gesso_value, P, P),
    "gesso_comfy_open": (c.c_int, P, P, P),
    "gesso_comfy_close": (None, P),
    "gesso_comfy_convert": (c.c_int, P, P, c.c_size_t, P, c.c_uint64, P, P, P),
    "gesso_comfy_read": (c.c_int, P, P, c.c_size_t, P, P, P, P),
    "gesso_comfy_graph_destroy": (None, P),
    "gesso_comfy_plan": (c.c_int, P, P, P, P, P),
    "gesso_comfy_job_destroy": (None, P),
    "gesso_comfy_job_plan": (P, P),
    "gesso_comfy_run": (c.c_int, P, P),
}


def prefix() -> Path:
    """The folder that has lib/ and bin/: the package's own, or a build or an installation of its version."""
    return Path(os.environ.get("GESSO_PREFIX") or PACKAGE)


@functools.cache
def library() -> c.CDLL:
    path = prefix() / "lib" / "libgesso.so.0"
    try:
        loaded = c.CDLL(str(path.absolute()))
    except OSError as error:
        raise ImportError(f"{error}. Install Gesso with pip, or set GESSO_PREFIX to its build.") from None
    for name, (result, *parameters) in FUNCTIONS.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, parameters
    return loaded
