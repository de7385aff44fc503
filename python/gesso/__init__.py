"""Images from diffusion models.

import gesso

engine = gesso.Engine("demo")
engine.generate("a red triangle on a white background").save("triangle.png")
"""

from ._comfy import run_comfy_workflow
from ._errors import (
    BadArgument,
    BadFile,
    BadResult,
    Cancelled,
    DeviceError,
    Error,
    GessoWarning,
    IoError,
    NoMemory,
    Unsupported,
)
from ._functions import (
    check_device,
    convert,
    devices,
    inspect,
    models,
    names,
    options,
    read_settings,
    repeat,
    save,
    verify,
    version,
)
from ._keywords import DeviceOptions, EngineOptions, Request
from ._objects import Engine, Job, Upscaler
from ._options import Picture, Progress
from ._workflows import Model, Runtime, Value, Workflow, WorkflowJob, node_kinds

__all__ = [
    "BadArgument",
    "BadFile",
    "BadResult",
    "Cancelled",
    "DeviceError",
    "DeviceOptions",
    "Engine",
    "EngineOptions",
    "Error",
    "GessoWarning",
    "IoError",
    "Job",
    "Model",
    "NoMemory",
    "Picture",
    "Progress",
    "Request",
    "Runtime",
    "Unsupported",
    "Upscaler",
    "Value",
    "Workflow",
    "WorkflowJob",
    "check_device",
    "convert",
    "devices",
    "inspect",
    "models",
    "names",
    "node_kinds",
    "options",
    "read_settings",
    "repeat",
    "run_comfy_workflow",
    "save",
    "verify",
    "version",
]
