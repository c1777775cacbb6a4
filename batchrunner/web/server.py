"""The HTTP server: its routes, its threads, and what an error looks like."""

import asyncio
import errno
import secrets
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from batchrunner import DatabaseError, Queue, UsageError
from batchrunner.api.terms import storable
from batchrunner.web import actions, guards, metrics, pages, review
from batchrunner.web.download import Downloads
from batchrunner.web.site import Form, Site

MAX_FORM_BYTES = 32 * 2**20
_THREADS = 8

View = Callable[[Site, Form], web.Response]


def serve(
    queue: Queue,
    host: str = "127.0.0.1",
    port: int = 8765,
    token: str | None = None,
    announce: Callable[[str], object] = lambda url: None,
) -> None:
    """Serve the page until SIGINT or SIGTERM. `announce` gets its URL once it is listening.

    With no `token` it makes one, and that URL signs in.
    """
    if not token and not guards.is_loopback(host):
        raise UsageError(
            f"Other machines could reach {host!r}, and the page shows prompts and spends money: "
            "set BATCHRUNNER_TOKEN to a long secret, or listen on 127.0.0.1."
        )
    if not 0 <= port <= 65535:
        raise UsageError(f"There is no port {port}: use one from 1 to 65535, or 0 for any.")
    queue.browse(size=1)  # a missing database is reported now, not on every page
    secret = token or secrets.token_hex(24)
    app = application(queue, secret, is_made=not token)
    query = "" if token else f"?token={secret}"
    asyncio.run(_listen(app, host, port, lambda address: announce(address + query)))


def application(queue: Queue, token: str | None = None, is_made: bool = False) -> web.Application:
    """`is_made` says that nobody chose the token, as holds when none is given."""
    site, is_made = Site(queue), is_made or not token
    gate = guards.TokenGate(site, token or secrets.token_hex(24), is_made=is_made)
    checks = [guards.same_origin_changes, *[guards.local_host_only] * is_made, gate.admit]
    app = web.Application(
        middlewares=[_explain_errors(site), *checks], client_max_size=MAX_FORM_BYTES
    )
    app.on_response_prepare.extend([guards.add_headers, gate.add_cookie])
    app.add_routes(
        [
            web.get("/", _threaded(site, pages.batches)),
            web.get("/batch", _threaded(site, pages.batch)),
            web.get("/job", _threaded(site, pages.job)),
            web.get("/attachment", _threaded(site, pages.attachment)),
            web.get("/review", _threaded(site, review.page)),
            web.post("/review", _threaded(site, review.verdict)),
            web.get("/compare", _threaded(site, pages.compare)),
            web.post("/continue", _threaded(site, actions.continue_cut)),
            web.post("/retry", _threaded(site, actions.retry)),
            web.post("/cancel", _threaded(site, actions.cancel)),
            web.post("/budget", _threaded(site, actions.set_budget)),
            web.get("/download", Downloads(site).send, allow_head=False),
            web.get("/metrics", _threaded(site, metrics.metrics)),
            web.get("/healthz", _threaded(site, metrics.health)),
            web.static("/static", Path(__file__).with_name("static")),
            web.get("/sign-in", gate.sign_in),
            web.post("/sign-in", gate.sign_in),
        ]
    )
    return app


async def _listen(
    app: web.Application, host: str, port: int, announce: Callable[[str], object]
) -> None:
    loop, stopped = asyncio.get_running_loop(), asyncio.Event()
    loop.set_default_executor(ThreadPoolExecutor(_THREADS))
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stopped.set)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except (OSError, UnicodeError) as error:
            if getattr(error, "errno", None) == errno.EADDRINUSE:
                raise UsageError(f"Port {port} is in use: choose another with --port.") from None
            raise UsageError(
                f"Cannot listen on {host!r}, port {port} ({error}): check --host and --port."
            ) from None
        announce(f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}/")
        await stopped.wait()
    finally:
        await runner.cleanup()


def _threaded(site: Site, view: View) -> Handler:
    """Views read the database and fill templates, so none runs on the event loop."""

    def answer(fields: Form) -> web.Response:
        site.follow_the_file()
        return view(site, fields)

    async def handle(request: web.Request) -> web.Response:
        given = [*(await guards.form(request)).items(), *request.query.items()]
        return await asyncio.to_thread(answer, Form([(k, storable(v)) for k, v in given]))

    return handle


def _explain_errors(site: Site) -> Middleware:
    @web.middleware
    async def explain(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except UsageError as error:
            status, message = 404 if request.method != "POST" else 400, str(error)
        except DatabaseError as error:
            status, message = 503, str(error)
        except web.HTTPNotFound:
            status, message = 404, "There is no such page."
        except web.HTTPMethodNotAllowed:
            status, message = 405, "This address is not opened that way: use the page's buttons."
        except (web.HTTPBadRequest, web.HTTPForbidden, web.HTTPRequestEntityTooLarge) as error:
            status, message = error.status, error.text or error.reason
        return site.render("error.html", status=status, message=message)

    return explain
