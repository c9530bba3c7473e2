"""The HTTP API for gradio_client. Its calls wait in the same queue as the page's jobs."""

import contextlib
import html
import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import SpooledTemporaryFile, mkdtemp
from typing import Any

import gradio as gr
import numpy as np
import torch
from gradio.block_function import BlockFunction
from starlette.requests import ClientDisconnect
from torch import Tensor

from explorer.core.samplers.inpainting import DEFAULT_REPEATS, DEFAULT_STEPS, METHODS
from explorer.core.samplers.registry import SAMPLERS
from explorer.core.schedule import SCHEDULES
from explorer.errors import InputError, validate_choice, validate_integer, validate_number
from explorer.images import WORKING_SIZE
from explorer.models.image_model import DEFAULT_GUIDANCE
from explorer.server import api_runs
from explorer.server.api_runs import MAX_SAMPLES, PngJob, Prompt, RunOptions
from explorer.server.jobs import MAX_API_JOBS_PER_CLIENT, Job
from explorer.server.resource_errors import translate_resource_errors
from explorer.server.scheduler import ClientId
from explorer.server.services import Services
from explorer.views.common_settings import AUTOMATIC, DEFAULT_T, MAX_STEPS, NATIVE_SCHEDULE
from explorer.views.view import MAX_SEED, T

MAX_SIZE, MAX_REPEATS, MAX_INPAINTED_SAMPLES = 1024, 12, 16
IN_MEMORY_BYTES = 250_000  # Of a waiting call's decoded image. A larger one goes to disk.
DEFAULT_EDIT_T = 600
EDIT_METHODS = ("inversion", "sdedit")

Words = list[str] | str | None


class Endpoints:
    """Each public method is an endpoint. Clients pass parameters by name and by position."""

    def __init__(self, services: Services, output_directory: str) -> None:
        self._services, self._output_directory = services, output_directory

    async def denoise(
        self,
        request: gr.Request,
        image: str | None = None,
        t: int = DEFAULT_T,
        steps: int | None = None,
        sampler: str = AUTOMATIC,
        seed: int = 0,
        schedule: str = "linear",
        model: str = AUTOMATIC,
        size: int = WORKING_SIZE,
        words: Words = None,
        guidance: float = DEFAULT_GUIDANCE,
        negative: Words = None,
        eta: float | None = None,
    ) -> str:
        """Noise an image to time t, denoise it, and return the result as a PNG."""
        with _translate_errors():
            options = _parse_options(
                model, schedule, seed, words, negative, guidance, sampler, steps, eta
            )
            t = validate_integer("t", t, 0, T)
            png = await self._run_job(request, api_runs.denoise_image, options, [image], size, t=t)
            return self._save_result(png, "denoised.png")

    async def sample(
        self,
        request: gr.Request,
        model: str = AUTOMATIC,
        sampler: str = AUTOMATIC,
        steps: int | None = None,
        n: int = 8,
        seed: int = 0,
        schedule: str = NATIVE_SCHEDULE,
        words: Words = None,
        guidance: float = DEFAULT_GUIDANCE,
        negative: Words = None,
        eta: float | None = None,
    ) -> str:
        """Generate n samples from pure noise, and return them as one PNG grid."""
        with _translate_errors():
            options = _parse_options(
                model, schedule, seed, words, negative, guidance, sampler, steps, eta
            )
            count = validate_integer("n", n, 1, MAX_SAMPLES)
            png = await self._run_job(request, api_runs.generate_samples, options, count=count)
            return self._save_result(png, "samples.png")

    async def edit(
        self,
        request: gr.Request,
        image: str | None = None,
        words: Words = None,
        source_words: Words = None,
        method: str = EDIT_METHODS[0],
        t: int = DEFAULT_EDIT_T,
        steps: int | None = None,
        sampler: str = AUTOMATIC,
        guidance: float = DEFAULT_GUIDANCE,
        negative: Words = None,
        seed: int = 0,
        schedule: str = NATIVE_SCHEDULE,
        model: str = AUTOMATIC,
        size: int = WORKING_SIZE,
    ) -> str:
        """Change an image to match a prompt, by inversion or by SDEdit, and return a PNG."""
        with _translate_errors():
            options = _parse_options(
                model, schedule, seed, words, negative, guidance, sampler, steps
            )
            arguments: dict[str, Any] = {"t": validate_integer("t", t, 0, T)}
            run: Callable[..., PngJob] = api_runs.denoise_image
            if validate_choice("method", method, EDIT_METHODS) == "inversion":
                run = api_runs.edit_by_inversion
                arguments["source_words"] = _parse_prompt(source_words)
            png = await self._run_job(request, run, options, [image], size, **arguments)
            return self._save_result(png, "edited.png")

    async def inpaint(
        self,
        request: gr.Request,
        image: str | None = None,
        mask: str | None = None,
        words: Words = None,
        guidance: float = DEFAULT_GUIDANCE,
        negative: Words = None,
        n: int = 1,
        method: str = METHODS[0],
        steps: int = DEFAULT_STEPS,
        repeats: int = DEFAULT_REPEATS,
        seed: int = 0,
        schedule: str = NATIVE_SCHEDULE,
        model: str = AUTOMATIC,
        size: int = WORKING_SIZE,
    ) -> str:
        """Sample the pixels where the mask is white, n times, and return one PNG grid."""
        with _translate_errors():
            png = await self._run_job(
                request,
                api_runs.inpaint_image,
                _parse_options(model, schedule, seed, words, negative, guidance),
                [image, mask],
                size,
                count=validate_integer("n", n, 1, MAX_INPAINTED_SAMPLES),
                method=validate_choice("method", method, METHODS),
                steps=validate_integer("steps", steps, 1, MAX_STEPS),
                repeats=validate_integer("repeats", repeats, 1, MAX_REPEATS),
            )
            return self._save_result(png, "inpainted.png")

    async def _run_job(
        self,
        request: gr.Request,
        run: Callable[..., PngJob],
        options: RunOptions,
        paths: list[str | None] | None = None,
        size: int = WORKING_SIZE,
        **arguments: object,
    ) -> bytes:
        """Queue `run(models, options, *images, **arguments)`, and return its PNG.

        The images are decoded first and wait in unnamed temporary files, which do not expire.
        """
        services, session = self._services, str(request.session_hash)
        size = validate_integer("size", size, 1, MAX_SIZE)
        with services.api_clients.cancel_on_disconnect(session), contextlib.ExitStack() as stack:
            files = [
                stack.enter_context(SpooledTemporaryFile(IN_MEMORY_BYTES)) for _ in paths or ()
            ]
            for file, path in zip(files, paths or (), strict=True):
                np.save(file, (await self._decode_upload(path, size)).numpy())
                file.seek(0)

            def create_items() -> PngJob:
                images = (torch.from_numpy(np.load(file)) for file in files)
                return run(services.models, options, *images, **arguments)

            cost_options = replace(options, seed=0, words=("",) * bool(options.words), negative=())
            job = Job(
                create_items,
                MAX_API_JOBS_PER_CLIENT,
                client_id=ClientId(request.client.host, session),
                workload=(run.__name__, cost_options, size, *arguments.values()),
            )
            [png] = await services.jobs.run_job(job)
        return png

    def _save_result(self, png: bytes, name: str) -> str:
        """Each result gets a new directory: an equal one must not overwrite it during download."""
        path = Path(mkdtemp(dir=self._output_directory), name)
        path.write_bytes(png)
        return str(path)

    async def _decode_upload(self, path: str | None, size: int) -> Tensor:
        """The decoder gets an open file, so that none of its errors contains the server's path."""
        if path is None:
            raise InputError("empty_file")
        try:
            with open(path, "rb") as file:
                return await self._services.decoder.decode_pixels(file, size)
        except FileNotFoundError:
            raise InputError("picture_gone") from None


def _parse_prompt(words: object) -> Prompt:
    return tuple(map(str, words)) if isinstance(words, list) else str(words or "")


def _parse_options(
    model: str,
    schedule: str,
    seed: int,
    words: Words,
    negative: Words,
    guidance: float,
    sampler: str = AUTOMATIC,
    steps: int | None = None,
    eta: float | None = None,
) -> RunOptions:
    """Validate all that needs no model, so that an invalid call fails without waiting."""
    return RunOptions(
        str(model),
        validate_choice("schedule", schedule, [NATIVE_SCHEDULE, *SCHEDULES]),
        validate_integer("seed", seed, 0, MAX_SEED),
        _parse_prompt(words),
        _parse_prompt(negative),
        validate_number("guidance", guidance, -np.inf, np.inf),
        None if sampler == AUTOMATIC else validate_choice("sampler", sampler, SAMPLERS),
        None if steps is None else validate_integer("steps", steps, 1, MAX_STEPS),
        None if eta is None else validate_number("eta", eta, 0, 1),
    )


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        with translate_resource_errors():
            yield
    except InputError as error:
        raise gr.Error(html.escape(str(error), quote=False), print_exception=False) from error
    except ClientDisconnect as error:
        raise gr.Error(print_exception=False) from error  # No client will read the message.


def add_api(services: Services) -> None:
    """Register the endpoints in the current gr.Blocks."""
    output = gr.File(visible=False)
    endpoints = Endpoints(services, output.GRADIO_CACHE)
    for function in (endpoints.denoise, endpoints.sample, endpoints.edit, endpoints.inpaint):
        _, *parameters = inspect.signature(function).parameters.values()
        inputs = [_create_input(parameter) for parameter in parameters]
        gr.Button(visible=False).click(function, inputs, output, concurrency_limit=None)


def allow_omitted_inputs(blocks: gr.Blocks) -> None:
    """Let a plain HTTP call omit trailing parameters, as one written for fewer parameters does."""

    def append_defaults(function: BlockFunction, inputs: list[Any]) -> None:
        inputs.extend(getattr(block, "value", None) for block in function.inputs[len(inputs) :])

    blocks.validate_inputs = append_defaults  # type: ignore[assignment,method-assign]


def _create_input(parameter: inspect.Parameter) -> gr.File | gr.Textbox | gr.Number | gr.JSON:
    if parameter.name in ("image", "mask"):
        return gr.File(visible=False)
    if parameter.annotation == Words:
        return gr.JSON([], visible=False)
    component = gr.Textbox if parameter.annotation is str else gr.Number
    return component(parameter.default, visible=False)
