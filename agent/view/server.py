"""The live page on loopback. Only a page that it served itself may read it or send through it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiomqtt
import msgspec
import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from adapters.codec import check_stream, decode_events
from agent.client import create_mqtt_client
from agent.daemon.core.processor import Processor
from agent.daemon.settings import Settings
from agent.protocol.topics import EVENTS, build_topic
from agent.view.bundle import STATIC
from agent.view.live import LiveMonitor
from rules.errors import InputError, UserError

HOST, DEFAULT_PORT = "127.0.0.1", 8765
# Any port, so that a tunnel may use its own. Other names are rejected, against DNS rebinding.
_LOOPBACK_NAMES = (HOST, "localhost", "[::1]")
_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

log = structlog.get_logger()


class _ManualAction(msgspec.Struct):
    stream: str
    action: str
    args: list[str]


@asynccontextmanager
async def serve_page(
    processor: Processor, settings: Settings, port: int | None, can_send: bool
) -> AsyncIterator[str]:
    """Yield the page's URL. A `port` of 0 selects a free one."""
    monitor = LiveMonitor(processor)
    port = DEFAULT_PORT if port is None else port
    routes = _Routes(monitor, settings, can_send)
    app = web.Application(middlewares=[_enforce_same_origin], client_max_size=4096)
    app.router.add_get("/api/streams", routes.get_streams)
    app.router.add_get("/api/stream", routes.get_stream)
    app.router.add_post("/api/action", routes.post_action)
    app.router.add_get("/{file:[a-z.]*}", routes.get_file)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, HOST, port).start()
        except OSError as error:
            raise UserError(
                f"cannot serve the page on port {port}: {error.strerror}; give --ui-port"
            ) from None
        processor.observer = monitor
        url = f"http://{HOST}:{runner.addresses[0][1]}/"
        log.info("serving the page", url=url)
        yield url
    finally:
        processor.observer = None
        await runner.cleanup()


@web.middleware
async def _enforce_same_origin(request: web.Request, handler: Handler) -> web.StreamResponse:
    host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
    name, _, port = host.rpartition(":")
    is_allowed = (name if port.isdigit() else host) in _LOOPBACK_NAMES
    if origin is not None or request.method == "POST":
        is_allowed &= origin == f"http://{host}"
    if request.path != "/":  # a link from elsewhere may open the page, and nothing more
        is_allowed &= request.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
    if is_allowed:
        response = await handler(request)
    else:
        response = _build_error_response(403, "only this page, on loopback, may ask")
    response.headers.update(_HEADERS)
    return response


def _build_error_response(status: int, reason: str) -> web.Response:
    return web.Response(status=status, text=reason)


def _build_json_response(document: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(document), content_type="application/json")


class _Routes:
    def __init__(self, monitor: LiveMonitor, settings: Settings, can_send: bool) -> None:
        self._monitor, self._settings, self._can_send = monitor, settings, can_send
        self._files = {
            path.name: (path.read_bytes(), _CONTENT_TYPES[path.suffix])
            for path in STATIC.iterdir()
            if path.suffix in _CONTENT_TYPES
        }

    async def get_file(self, request: web.Request) -> web.Response:
        if found := self._files.get(request.match_info["file"] or "index.html"):
            return web.Response(body=found[0], content_type=found[1], charset="utf-8")
        return _build_error_response(404, "there is no such file")

    async def get_streams(self, request: web.Request) -> web.Response:
        return _build_json_response(self._monitor.list_streams() | {"can_send": self._can_send})

    async def get_stream(self, request: web.Request) -> web.Response:
        name = request.query.get("name", "")
        version = self._monitor.get_version(name)
        if version is None:
            return _build_error_response(404, "there is no such stream")
        if version == request.query.get("known"):
            return web.Response(status=204)
        return _build_json_response(self._monitor.build_document(name))

    async def post_action(self, request: web.Request) -> web.Response:
        """Publish it through the broker like any input, so that it is journalled and subscribers see it."""
        if not self._can_send:
            return _build_error_response(403, "sending is off; start with --ui-send")
        try:
            sent = msgspec.json.decode(await request.read(), type=_ManualAction)
            payload = msgspec.json.encode({"action": sent.action, "args": sent.args})
            decode_events(payload, check_stream(sent.stream), 0.0)
            async with create_mqtt_client(self._settings.get_address()) as client:
                await client.publish(build_topic(self._settings.prefix, EVENTS, sent.stream), payload, qos=1)
        except (msgspec.DecodeError, UnicodeDecodeError, InputError) as error:
            return _build_error_response(400, str(error))
        except aiomqtt.MqttError as error:
            return _build_error_response(502, f"the broker did not accept it: {error}")
        return web.Response(status=204)
