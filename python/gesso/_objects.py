"""Engines, jobs and upscalers."""

from __future__ import annotations

import ctypes as c
import functools
import inspect
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import numpy.typing as npt
from PIL import Image

from . import _native as native
from ._calls import Handle, Turns
from ._errors import BY_STATUS, BadArgument, Cancelled, checked, checked_json
from ._keywords import ENGINE_KEYWORDS, JOB_KEYWORDS, DeviceOptions, EngineOptions, Request
from ._native import library
from ._options import Path, Picture, Progress
from ._settings import DEVICES, ENGINE, JOB, Settings, warn
from ._values import image_in, image_out, picture_out, with_rgb_profile

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


T = TypeVar("T")
CANCELLED = next(status for status, kind in BY_STATUS.items() if kind is Cancelled)


def documenting(keywords: str) -> Callable[[T], T]:
    """Adds a list of keywords to a docstring, for help()."""

    def add(function: T) -> T:
        function.__doc__ = f"{inspect.cleandoc(function.__doc__ or '')}\n\nKeywords\n{keywords}"
        return function

    return add


class Closable:
    def __init__(self, turns: Turns, handle: Handle) -> None:
        self._turns, self._handle = turns, handle
        self._release = weakref.finalize(self, turns.release, handle)

    def close(self) -> None:
        """Cancels any work and gives the memory back, from any thread. Losing the last reference does too."""
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError(f"{type(self).__name__} objects cannot be copied or pickled")

    def _open(self, function: Callable[..., int], *arguments: object) -> None:
        self._turns.adopt(self._handle)
        checked(function, *arguments, c.byref(self._handle.pointer))

    def _json(self, function: Callable[..., int]) -> dict[str, Any]:
        with self._turns.turn():
            return checked_json(function, self._handle.live())


@documenting(ENGINE_KEYWORDS)
class Engine(Closable):
    """A model on its devices. It keeps weights from job to job. Threads may share it, and then take turns.

    `model` is "demo", a name from `gesso list`, a folder, an all-in-one file, or a denoiser whose other parts
    are on this machine. Without it, `from_picture` chooses the model that made that picture.
    """

    def __init__(self, model: Path | None = None, **options: Unpack[EngineOptions]) -> None:
        self._settings = Settings({"model": model, **options}, ENGINE)
        super().__init__(Turns(), Handle(library().gesso_engine_close))
        with self._turns.turn():
            self._turns.adopt(self._handle)
            heard = self._settings.call(library().gesso_settings_open_engine, c.byref(self._handle.pointer))
        for message in heard:
            warn(message)

    def _follow_files(self) -> None:
        """Opens the model again if one of its files has changed, unless a job still needs the old one."""
        handle = self._handle
        if handle.unwanted or not self._turns.holds_only(handle):
            return
        if not handle.pointer or library().gesso_engine_check_files(handle.pointer, None):
            handle.free()
            self._settings.call(library().gesso_settings_open_engine, c.byref(handle.pointer))

    def describe(self) -> dict[str, Any]:
        """The model and its devices."""
        return self._json(library().gesso_engine_describe)

    def job(self, prompt: str | None = None, **request: Unpack[Request]) -> Job:
        """Checks the request and plans its memory. A job that cannot fit is refused here. The keywords are
        those of `generate`."""
        return Job(self, prompt, **request)

    @documenting(JOB_KEYWORDS)
    def generate(self, prompt: str | None = None, **request: Unpack[Request]) -> Image.Image:
        """Makes a picture. Settings default to those of the model's makers."""
        with Job(self, prompt, **request) as job:
            return job.run()

    def generate_batch(self, prompt: str | None = None, **request: Unpack[Request]) -> list[Image.Image]:
        """Makes `batch_count` pictures: side by side, if the engine has several cards. The keywords are
        those of `generate`."""
        picks = request.get("dynamic_prompts")
        picks = bool(request.get("wildcard_folder")) if picks is None else picks
        if not picks or request.get("variation_strength") or (request.get("batch_count") or 1) <= 1:
            with Job(self, prompt, **request) as job:
                return job.run_batch()
        count = request.get("batch_count") or 1  # each picture has its own prompt
        request["batch_count"] = 1
        with Job(self, prompt, **request) as job:
            pictures, seed = [job.run()], int(job.report()["seed"])
        for index in range(1, count):
            request["seed"] = (seed + index) % 2**64
            pictures.append(self.generate(prompt, **request))
        return pictures


def relays(turns: Turns, values: dict[str, Any]) -> dict[str, Any]:
    """Takes the callbacks out of `values`, and gives the library's. What these get is copied at once."""
    given = {name: values.pop(name, None) for name in ("on_progress", "on_preview", "on_warning")}
    given["on_warning"] = given["on_warning"] or warn
    for name, function in given.items():
        if function is not None and not callable(function):
            raise TypeError(f"{name}: expected a function")

    def on_progress(pointer: Any, user: object) -> None:
        p = pointer.contents
        if p.stage < len(native.STAGES):
            progress = Progress(native.STAGES[p.stage], p.done, p.total, p.seconds)
            turns.post(lambda: given["on_progress"](progress))

    def on_preview(pointer: Any, step: int, user: object) -> None:
        image = image_out(pointer.contents)
        turns.post(lambda: given["on_preview"](image, step))

    def on_warning(message: bytes, user: object) -> None:
        turns.post(lambda: given["on_warning"](message.decode(errors="replace")))

    wrapped = {
        "on_progress": native.OnProgress(on_progress),
        "on_preview": native.OnPreview(on_preview),
        "on_warning": native.OnWarning(on_warning),
    }
    return {name: relay for name, relay in wrapped.items() if given[name]}


class Results:
    """Gathers what a run makes, as it comes. It does not refer to its job, which can so be freed at once."""

    def __init__(self, read: Callable[[int, int], Any]) -> None:
        found: dict[int, Any] = {}
        failures: list[BaseException] = []

        def on_result(job: int, index: int, user: object, error: object) -> int:
            try:
                found[index] = read(job, index)
            except BaseException as failure:  # which ctypes would only print
                failures.append(failure)
                return CANCELLED
            return 0

        self._found, self._failures, self.relay = found, failures, native.OnResult(on_result)

    def gather(self, job: c.c_void_p, results: list[Any]) -> None:
        """Runs the job. After a failure too, `results` has what was made."""
        try:
            checked(library().gesso_job_run, job)
        except Cancelled:
            if self._failures:
                raise self._failures.pop() from None
            raise
        finally:
            while (index := library().gesso_job_rescue(job)) >= 0:
                self.relay(job, index, None, None)
            results += [self._found[index] for index in sorted(self._found)]
            self._found.clear()
            self._failures.clear()


class Planned(Closable):
    """What the jobs of engines and of workflows share."""

    def __init__(self, turns: Turns, read: Callable[[int, int], Any], batch_count: int | None) -> None:
        super().__init__(turns, Handle(library().gesso_job_destroy, library().gesso_job_cancel))
        self._results, self._is_batch = Results(read), (batch_count or 1) > 1

    def _run_all(self) -> list[Any]:
        results: list[Any] = []
        try:
            self._turns.run(lambda: self._results.gather(self._handle.live(), results), self.cancel)
        except BaseException as failure:  # also Ctrl-C, and what a callback has raised
            vars(failure)["rescued"] = results
            raise
        return results

    def _run_one(self) -> Any:
        if self._is_batch:
            raise BadArgument("a batch has several results. Use run_batch or generate_batch.")
        return self._run_all()[0]

    def cancel(self) -> None:
        """Makes the present and future runs raise Cancelled. Safe from any thread or callback."""
        self._handle.cancel()

    def report(self) -> dict[str, Any]:
        """The settings in force, the plan and the last run's timings."""
        return self._json(library().gesso_job_report)

    def explain(self) -> dict[str, Any]:
        """The memory plan."""
        return self._json(library().gesso_job_explain)


def described_picture(settings: Settings, job: int, index: int) -> Image.Image:
    image, text = picture_out(library().gesso_job_picture(job).contents), c.c_char_p()
    checked(library().gesso_settings_parameters, settings.pointer, job, index, c.byref(text))
    if text.value:
        image.info["parameters"] = text.value.decode()
    library().gesso_free(text)
    return image


class Job(Planned):
    """A picture or a batch, planned. It keeps its engine alive, and may be run again."""

    def __init__(self, engine: Engine, prompt: str | None = None, **request: Unpack[Request]) -> None:
        values: dict[str, Any] = {"prompt": prompt, **request}
        callbacks = relays(engine._turns, values)
        if "on_preview" in callbacks and values.get("preview") is None:
            values["preview"] = "linear"
        self._engine = engine
        settings = Settings(values, JOB, engine._settings)
        super().__init__(
            engine._turns, functools.partial(described_picture, settings), values.get("batch_count")
        )
        self._relays = callbacks | {"on_result": self._results.relay}
        settings.watch(self._relays)
        with self._turns.turn():
            engine._follow_files()

        def create() -> None:
            struct = c.c_void_p()
            checked(
                library().gesso_settings_request, settings.pointer, engine._handle.live(), c.byref(struct)
            )
            self._open(library().gesso_job_create, engine._handle.live(), struct)

        self._turns.run(create)
        settings.pictures.clear()  # the job has copied them

    def run(self) -> Image.Image:
        """Makes the picture. An exception from a callback, or Ctrl-C, cancels the job and is raised here."""
        picture: Image.Image = self._run_one()
        return picture

    def run_batch(self) -> list[Image.Image]:
        """Makes `batch_count` pictures. Picture i has the seed `seed + i`."""
        return self._run_all()

    def run_array(self) -> npt.NDArray[np.uint8]:
        """The picture as an array of [height, width, 3], or of 4 if it has transparency."""
        return np.array(self.run())


class Upscaler(Closable):
    """An ESRGAN model."""

    factor: int

    def __init__(self, model: Path, **options: Unpack[DeviceOptions]) -> None:
        settings = Settings(options, DEVICES)
        settings.set("model", model)
        super().__init__(Turns(), Handle(library().gesso_upscaler_close, library().gesso_upscaler_cancel))
        with self._turns.turn():
            self._open(library().gesso_upscaler_open, settings.engine_options())
            self.factor = library().gesso_upscaler_factor(self._handle.live())

    def run(self, picture: Picture) -> Image.Image:
        given, profile = with_rgb_profile(picture)
        image = image_in(given)

        def work() -> Image.Image:
            result = native.Image()
            checked(library().gesso_upscaler_run, self._handle.live(), c.byref(image), c.byref(result))
            try:
                return image_out(result.contents, profile)
            finally:
                library().gesso_image_free(result)

        return self._turns.run(work, self.cancel)

    def cancel(self) -> None:
        """As Job.cancel."""
        self._handle.cancel()
