"""The page's HTTP routes. RequestMiddleware turns an InputError into an error response."""

import base64
import contextlib
import json
from collections.abc import AsyncIterator
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import Any, BinaryIO, cast

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from explorer.errors import InputError, validate_boolean, validate_integer
from explorer.export.html_file import PLOTLY, build_offline_page
from explorer.images import WORKING_SIZE, encode_png
from explorer.paths import ASSETS
from explorer.server.addresses import create_public_link
from explorer.server.scene_route import serve_scene
from explorer.server.services import Services
from explorer.server.streaming import cancel_on_disconnect
from explorer.ui.controls import Controls
from explorer.ui.links import read_link
from explorer.ui.page_data import build_page_data, format_module
from explorer.views.start import FACE_IMAGE

IN_MEMORY_BYTES = 1_000_000  # A larger upload is spooled to an unnamed temporary file.
# Chromium then compiles it while it loads, off the main thread, which halves the page's pause.
COMPILE_AHEAD = b"//# allFunctionsCalledOnLoad\n"


async def _read_json(request: Request) -> Any:
    return json.loads(await request.body() or "{}")  # The middleware has validated the JSON.


@contextlib.asynccontextmanager
async def _receive_file(request: Request) -> AsyncIterator[BinaryIO]:
    with SpooledTemporaryFile(IN_MEMORY_BYTES) as file:
        async for chunk in request.stream():
            file.write(chunk)
        yield cast(BinaryIO, file)


def build_routes(services: Services, controls: Controls, has_login: bool) -> Mount:
    page_data = format_module(
        build_page_data(controls.labels, services.models.default_model, has_login)
    )

    async def upload_image(request: Request) -> Response:
        """Store an upload. The page keeps the returned PNG, and resends it after expiry."""
        async with _receive_file(request) as file:
            with cancel_on_disconnect(request.receive):
                pixels = await services.decoder.decode_pixels(file, WORKING_SIZE)
        png = base64.b64encode(await run_in_threadpool(encode_png, pixels)).decode()
        name = services.images.add_image(
            pixels, FACE_IMAGE if "face" in request.query_params else ""
        )
        return JSONResponse({"name": name, "png": f"data:image/png;base64,{png}"})

    async def parse_link(request: Request) -> Response:
        models = services.models
        return JSONResponse(read_link(await _read_json(request), models.names, models.point_models))

    async def get_public_link(request: Request) -> Response:
        link = await _read_json(request)
        return JSONResponse(await run_in_threadpool(create_public_link, link, services.public_url))

    async def export_animation(request: Request) -> Response:
        kind, count = request.path_params["kind"], request.path_params["count"]
        async with _receive_file(request) as frames:
            with cancel_on_disconnect(request.receive):
                content = await services.decoder.encode_animation(frames, count, kind)
        return Response(content, media_type=f"image/{kind}")

    async def export_html(request: Request) -> Response:
        if not isinstance(body := await _read_json(request), dict):
            raise InputError("settings")
        plots = validate_boolean("plots", body.get("plots"))
        position = validate_integer("position", body.get("position"), 0, 10**6)
        return HTMLResponse(build_offline_page(str(body.get("title")), plots, position))

    async def serve_page_data(_: Request) -> Response:
        return Response(page_data, media_type="text/javascript")

    async def serve_plotly(_: Request) -> Response:
        return Response(COMPILE_AHEAD + PLOTLY.read_bytes(), media_type="text/javascript")

    return Mount(
        "/explorer",
        routes=[
            Route("/pictures", upload_image, methods=["POST"]),
            Route("/scenes/{view}", partial(serve_scene, services), methods=["GET", "POST"]),
            Route("/addresses", get_public_link, methods=["POST"]),
            Route("/links", parse_link, methods=["POST"]),
            Route("/animations/{kind}/{count:int}", export_animation, methods=["POST"]),
            Route("/offline", export_html, methods=["POST"]),
            Route("/page-data", serve_page_data),
            Route("/plotly", serve_plotly),
            Mount("/assets", StaticFiles(directory=ASSETS)),
        ],
    )
