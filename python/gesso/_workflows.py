"""gesso_workflow.h: any graph of samplers, models and pictures, as one job. It is provisional, as that is."""

from __future__ import annotations

import ctypes as c
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt
from PIL import Image

from . import _native as native
from ._calls import Handle, Turns
from ._errors import BadArgument, checked, checked_json
from ._keywords import DeviceOptions, EngineOptions
from ._native import library
from ._objects import Closable, Planned, relays
from ._options import Path, Picture, Progress
from ._settings import DEVICES, ENGINE, Settings, number, warn
from ._values import as_pillow, blaming, fill, picture_in, picture_out, text, with_rgb_profile

if TYPE_CHECKING:
    from typing_extensions import Unpack

# A picture or a mask; or a latent's values, as [channels, frames, height, width].
Result = Image.Image | npt.NDArray[np.float32]


def node_kinds() -> list[dict[str, Any]]:
    """The kinds of node, with their parameters."""
    return list(checked_json(library().gesso_node_kinds)["kinds"])


@functools.cache
def parameter_types() -> dict[str, dict[str, str]]:
    of_any_node = {"label": "text", "stage": "text"}
    return {
        kind["name"]: {p["name"]: p["type"] for p in kind["parameters"]} | of_any_node
        for kind in node_kinds()
    }


class Runtime(Closable):
    """Devices, threads, and the caches of weights and results. Closing it closes all that it has made."""

    def __init__(self, **options: Unpack[DeviceOptions]) -> None:
        self._options = options
        settings = Settings(options, DEVICES)
        super().__init__(Turns(), Handle(library().gesso_runtime_close))
        with self._turns.turn():
            self._open(library().gesso_runtime_open, settings.engine_options())


class Model(Closable):
    """A model in a runtime, named as for an Engine; with `upscaler`, an ESRGAN model's file; or with
    `vision`, that of Depth Anything V2 or a YOLOv8 detector. The runtime's `precision` and `no_mmap` are its
    defaults."""

    def __init__(
        self,
        runtime: Runtime,
        model: Path | None = None,
        *,
        upscaler: bool = False,
        vision: bool = False,
        **options: Unpack[EngineOptions],
    ) -> None:
        self._runtime = runtime
        usual = {name: value for name, value in runtime._options.items() if name in ("precision", "no_mmap")}
        settings = Settings({"model": model, **usual, **options}, ENGINE)
        function = library().gesso_model_open_upscaler if upscaler else library().gesso_model_open
        function = library().gesso_model_open_vision if vision else function
        super().__init__(runtime._turns, Handle(library().gesso_model_close))
        with self._turns.turn():
            self._open(function, runtime._handle.live(), settings.engine_options())
        if not (upscaler or vision) and (advice := self.describe()["advice"]):
            warn(advice)

    def describe(self) -> dict[str, Any]:
        """As Engine.describe."""
        return self._json(library().gesso_model_describe)


@dataclass(frozen=True)
class Value:
    """What a node gives. It belongs to one workflow."""

    id: int
    owner: object


class Workflow(Closable):
    """Nodes joined by their values. A node that is refused raises at once, and spoils the workflow."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._mark = runtime, object()
        self._models: dict[Model, Value] = {}
        super().__init__(runtime._turns, Handle(library().gesso_workflow_destroy))
        with self._turns.turn():
            self._open(library().gesso_workflow_create, runtime._handle.live())

    def _node(self, function: Callable[..., native.gesso_value], *arguments: object) -> Value:
        with self._turns.turn():
            added = function(self._handle.live(), *arguments)
            checked(library().gesso_workflow_check, self._handle.live())
        return Value(added.id, self._mark)

    def _own(self, value: Value | Model) -> native.gesso_value:
        if isinstance(value, Model):
            if value not in self._models:
                self._models[value] = self._node(library().gesso_workflow_model, value._handle.live())
            value = self._models[value]
        if not isinstance(value, Value):
            raise TypeError(f"expected a Value or a Model, not {type(value).__name__}")
        if value.owner is not self._mark:
            raise BadArgument("the value is of another workflow")
        return native.gesso_value(value.id)

    def _argument(self, name: str, kind: str, given: Any) -> native.gesso_argument:
        argument = native.gesso_argument(name.encode())
        if kind in ("value", "values"):
            argument.value = self._own(given)
        elif kind in ("text", "choice"):
            argument.text = text(given)
        elif kind == "numbers":
            argument.numbers, argument.count = (c.c_float * len(given))(*map(number, given)), len(given)
        elif kind == "seed":
            argument.seed = given = operator.index(given)
            if argument.seed != given:
                raise BadArgument(f"{given} is not from 0 to 2**64 - 1")
        else:
            argument.number = number(given)
        return argument

    def add(self, kind: str, /, **arguments: object) -> Value:
        """Adds a node of one of node_kinds(). A Model stands for its value, and None for the default."""
        types = parameter_types().get(kind, {})
        structs = []
        for name, given in arguments.items() if types else ():  # the library names the kinds that there are
            if name not in types:
                raise TypeError(f"{kind} takes {', '.join(types)}, and not {name!r}")
            with blaming(name):
                items = given if types[name] == "values" and isinstance(given, Sequence) else [given]
                structs += [self._argument(name, types[name], item) for item in items if item is not None]
        return self._node(
            library().gesso_workflow_add, text(kind), (native.gesso_argument * (len(structs) + 1))(*structs)
        )

    def picture(self, picture: Picture) -> Value:
        return self._node(library().gesso_workflow_picture, c.byref(picture_in(*with_rgb_profile(picture))))

    def preprocess(self, picture: Value, preprocessor: str, estimator: Model | None = None) -> Value:
        """A control's map: "canny", "tile", or with Depth Anything V2 as `estimator`, "depth"."""
        model = native.gesso_value() if estimator is None else self._own(estimator)
        return self._node(library().gesso_workflow_preprocess, self._own(picture), text(preprocessor), model)

    def mask(self, mask: Picture) -> Value:
        """White is marked."""
        grey = as_pillow(mask).convert("L")
        picture = native.gesso_picture(native.gesso_image(grey.width, grey.height, 1, grey.tobytes()))
        return self._node(library().gesso_workflow_picture, c.byref(picture))

    def latent(self, model: Value | Model, values: npt.ArrayLike) -> Value:
        """A latent of this model: [channels, height, width], or with one frame as a result has it."""
        array = np.ascontiguousarray(values, np.float32)
        if array.ndim != 3 and (array.ndim != 4 or array.shape[1] != 1):
            raise BadArgument(
                f"a latent is [channels, height, width], with at most one frame, not {list(array.shape)}"
            )
        shape = array.shape[0], *array.shape[-2:]
        return self._node(library().gesso_workflow_latent, self._own(model), *shape, array.ctypes.data)

    def job(
        self,
        *kept: Value,
        batch_count: int = 1,
        on_progress: Callable[[Progress], object] | None = None,
        on_preview: Callable[[Image.Image, int], object] | None = None,
        on_warning: Callable[[str], object] | None = None,
    ) -> WorkflowJob:
        """Plans what these values, those kept earlier and the "save" nodes need. A job that cannot fit is
        refused here."""
        callbacks = {"on_progress": on_progress, "on_preview": on_preview, "on_warning": on_warning}
        return WorkflowJob(self, [self._own(value) for value in kept], batch_count, callbacks)

    def run(self, *kept: Value) -> list[Result]:
        """Plans and runs, and gives a result for each of the values."""
        with self.job(*kept) as job:
            return job.run()


def results_of(kept: list[native.gesso_value], job: int, index: int) -> list[Result]:
    results: list[Result] = []
    for value in kept:
        r = native.gesso_result()
        checked(library().gesso_job_result, job, value, c.byref(r))
        shape = r.channels, r.frames, r.height, r.width
        results.append(np.ctypeslib.as_array(r.values, shape).copy() if r.values else picture_out(r.picture))
    return results


class WorkflowJob(Planned):
    """A workflow, planned and ready to run, as often as you like."""

    def __init__(
        self, workflow: Workflow, kept: list[native.gesso_value], batch_count: int, callbacks: dict[str, Any]
    ) -> None:
        self._workflow = workflow
        super().__init__(workflow._turns, functools.partial(results_of, kept), batch_count)
        self._relays = relays(self._turns, callbacks) | {"on_result": self._results.relay}
        options = native.gesso_job_options(c.sizeof(native.gesso_job_options), **self._relays)
        fill(options, {"batch_count": batch_count})

        def plan() -> None:
            for value in kept:
                library().gesso_workflow_keep(workflow._handle.live(), value)
            self._open(library().gesso_job_plan, workflow._handle.live(), c.byref(options))

        self._turns.run(plan)

    def run(self) -> list[Result]:
        """Gives a result for each kept value."""
        return list(self._run_one())

    def run_batch(self) -> list[list[Result]]:
        """The same for each of `batch_count` runs, whose seeds count up."""
        return self._run_all()
