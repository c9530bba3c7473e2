"""The route that streams a view's scene. Its job runs only while a client reads it."""

import contextlib
import json
import logging
from collections.abc import AsyncGenerator, Hashable
from dataclasses import replace
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from explorer.errors import InputError, validate_choice
from explorer.images import EXAMPLES
from explorer.models.loaders.loading import BUNDLED_MODELS
from explorer.scene.sending import encode_stream
from explorer.scene.wire import encode_message
from explorer.server.jobs import Job, Waiting
from explorer.server.scheduler import ClientId
from explorer.server.services import Services
from explorer.server.streaming import StreamResponse
from explorer.texts import get_current_language
from explorer.views.catalogue import VIEWS
from explorer.views.settings import ImageNameField, PromptField, StrokesField, get_declarations
from explorer.views.view import SharedSettings, View

NO_STORE_HEADERS = {"Cache-Control": "no-store"}
GRACE_SECONDS = 1.0  # After Stop, a step that ends within this time leaves the run resumable.

logger = logging.getLogger(__name__)


async def serve_scene(services: Services, request: Request) -> Response:
    """Stream a scene. The settings are the JSON body or, for a cacheable GET, a query parameter."""
    settings_json = await request.body() or request.query_params.get("settings", "{}")
    address = request.client.host if request.client else ""
    client_id = ClientId(address, request.headers.get("X-Visitor", ""))
    try:
        view = VIEWS[validate_choice("view", request.path_params["view"], VIEWS)]
        settings = view.parse_settings(_parse_json(settings_json))
    except InputError as error:
        return Response(_encode_failure(error), headers=NO_STORE_HEADERS)

    is_personal = _is_personal(view, settings)
    key = (view.name, repr(settings), get_current_language(), is_personal and client_id)
    run = services.scenes.get_run(
        key, lambda: _create_job(services, view, settings, client_id), is_personal
    )
    headers = {"Cache-Control": "private, no-cache", "ETag": run.etag}
    if run.job.is_complete and run.etag in request.headers.get("If-None-Match", ""):
        return Response(status_code=304, headers=headers)
    chunks = _encode_messages(services.scenes.stream_run(run))
    return StreamResponse(chunks, NO_STORE_HEADERS if is_personal else headers)


def _create_job(
    services: Services, view: View[Any], settings: SharedSettings, client_id: ClientId
) -> Job[bytes]:
    """The job keeps a reference to its upload, which must not expire while the job waits."""
    upload = services.images.find_upload(settings.picture)
    resources = services.resources
    if upload is not None:
        resources = replace(
            resources,
            image=lambda name: (
                upload if name == settings.picture else services.images.get_image(name)
            ),
        )
    # A job whose upload has expired fails at once, so it must not wait behind complete runs.
    has_image = upload is not None or settings.picture in EXAMPLES
    return Job(
        lambda: encode_stream(view.stream_scene(settings, resources), BUNDLED_MODELS),
        grace_seconds=GRACE_SECONDS,
        client_id=client_id,
        workload=(view.name, has_image, _get_cost_settings(settings)),
    )


def _get_cost_settings(settings: SharedSettings) -> Hashable:
    """Return the settings that determine a run's duration: not the seed, image or exact prompt."""
    values = []
    for name, declaration in get_declarations(settings).items():
        if isinstance(declaration.kind, PromptField | StrokesField):
            values.append(bool(getattr(settings, name)))
        elif name != "seed" and not isinstance(declaration.kind, ImageNameField):
            values.append(getattr(settings, name))
    return repr(values)


def _parse_json(content: str | bytes) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError("settings") from error


def _is_personal(view: View[Any], settings: SharedSettings) -> bool:
    """Return whether `settings` hold an upload, or a drawing other than a default or a preset."""
    return any(
        getattr(settings, name)
        not in (
            getattr(view.settings, name),
            *EXAMPLES,
            *(preset.get(name) for preset in view.presets.values()),
        )
        for name, declaration in get_declarations(view.settings).items()
        if isinstance(declaration.kind, ImageNameField | StrokesField)
    )


async def _encode_messages(messages: AsyncGenerator[bytes | Waiting]) -> AsyncGenerator[bytes]:
    """Yield each message as bytes. An exception becomes a final Failure message."""
    try:
        async with contextlib.aclosing(messages):
            async for message in messages:
                yield message if isinstance(message, bytes) else encode_message(message)
    except InputError as error:
        yield _encode_failure(error)
    except Exception:
        logger.exception("A view failed")
        yield _encode_failure(InputError("unexpected"))


def _encode_failure(error: InputError) -> bytes:
    details = {"message": str(error), "cause": error.key, "control": error.values.get("control")}
    return encode_message({"kind": "Failure", **details})
