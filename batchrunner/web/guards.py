"""Who may use the page. Other sites in the same browser are the likeliest to try."""

import asyncio
import hmac
import ipaddress
import re
import secrets
import time
from urllib.parse import parse_qs

from aiohttp import web
from aiohttp.typedefs import Handler

from batchrunner.web.site import Notice, Site, redirect
from batchrunner.web.wording import own, url

SECONDS_A_GUESS = 0.5

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::[0-9]+)?", re.IGNORECASE)
_MISSED = "You were signed out, so what you asked for was not done."
_EARNED = web.RequestKey("earned", bool)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    if "Content-Disposition" in response.headers:  # a user's file, which must never act as a page
        response.headers["Content-Security-Policy"] += "; sandbox"
    response.headers["Cache-Control"] = "no-cache" if _is_static(request) else "no-store"


async def form(request: web.Request) -> dict[str, str]:
    try:
        return {key: text for key, text in (await request.post()).items() if isinstance(text, str)}
    except (ValueError, LookupError):
        raise web.HTTPBadRequest(text="The form cannot be read: send it as UTF-8.") from None


@web.middleware
async def local_host_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    """A site that points its own name at 127.0.0.1 could otherwise read what needs no token."""
    host = _HOST.fullmatch(request.headers.get("Host", ""))
    if not host or not is_loopback(host[1] or host[2]):
        raise web.HTTPForbidden(
            text="This page answers only to localhost. To reach it by another name, "
            "start it with BATCHRUNNER_TOKEN set."
        )
    return await handler(request)


@web.middleware
async def same_origin_changes(request: web.Request, handler: Handler) -> web.StreamResponse:
    if request.method not in ("GET", "HEAD") and _is_cross_origin(request):
        raise web.HTTPForbidden(text="Another site asked for this change, so it was not made.")
    return await handler(request)


class TokenGate:
    """Admits whoever has the token, and a browser by a cookie that the token earns.

    Any host name will do: a site that borrows this address has neither.
    """

    def __init__(self, site: Site, token: str, *, is_made: bool) -> None:
        self._site = site
        self._token = token.strip() or token
        self._is_made = is_made
        # A scraper cannot be told a token that changes at every start.
        self._open = ("/sign-in", "/healthz", *["/metrics"] * is_made)
        # Cookies ignore ports, so the token itself would reach every other server on the host.
        self._session = secrets.token_urlsafe()
        self._cookie = f"batchrunner_{secrets.token_hex(4)}"
        self._turn = asyncio.Lock()
        self._next_guess_at = 0.0

    @web.middleware
    async def admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path in self._open or _is_static(request) or await self._knows(request):
            return await handler(request)
        if request.method == "GET":
            wrong = "token" in request.query
            return self._ask(str(request.rel_url.without_query_params("token")), wrong=wrong)
        # A change cannot be made again by a redirect, so lead back to the page that asked for it.
        sender = re.sub(r"^https?://[^/]*", "", request.headers.get("Referer", ""))
        return self._ask(sender or "/", missed=True)

    async def sign_in(self, request: web.Request) -> web.Response:
        to, missed = own(request.query.get("to")) or "/", "missed" in request.query
        if request.method != "POST":
            return redirect(to) if await self._knows(request) else self._ask(to, missed=missed)
        typed = (await form(request)).get("token", "").strip()
        if not await self._is_token(typed.rpartition("/?token=")[2]):  # or its whole link
            return self._ask(to, wrong=True, missed=missed)
        response, (path, _, query) = redirect(to), to.partition("?")
        if missed:
            response = self._site.changed(Notice(f"{_MISSED} Do it again now."), to)
        elif path == "/download" and (batch := parse_qs(query).get("batch")):
            # A download leaves the browser on the page that it has, which would be this form.
            notice = Notice("Your download is starting.", download=to)
            response = self._site.changed(notice, url("/batch", name=batch[0]))
        request[_EARNED] = True
        return response

    async def add_cookie(self, request: web.Request, response: web.StreamResponse) -> None:
        if request.get(_EARNED):
            secure = "; Secure" * request.headers.get("Origin", "").startswith("https:")
            cookie = f"{self._cookie}={self._session}; HttpOnly; Path=/; SameSite=Lax{secure}"
            response.headers.add("Set-Cookie", cookie)

    async def _knows(self, request: web.Request) -> bool:
        if _same(request.cookies.get(self._cookie, ""), self._session):
            return True
        if "token" in request.query:
            request[_EARNED] = await self._is_token(request.query["token"])
            return request[_EARNED]
        scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
        return scheme == "Bearer" and await self._is_token(bearer)

    async def _is_token(self, guess: str) -> bool:
        """After a wrong guess even a right one waits, or a quick answer would give it away."""
        async with self._turn:
            await asyncio.sleep(self._next_guess_at - time.monotonic())
            if not (right := _same(guess, self._token)):
                self._next_guess_at = time.monotonic() + SECONDS_A_GUESS
            return right

    def _ask(self, to: str, *, wrong: bool = False, missed: bool = False) -> web.Response:
        response = self._site.render(
            "sign_in.html",
            status=401,
            action=url("/sign-in", to=to, missed="on" if missed else None),
            is_made=self._is_made,
            problem="That is not the token." if wrong else _MISSED if missed else None,
        )
        response.headers["WWW-Authenticate"] = "Bearer"
        return response


def _is_static(request: web.Request) -> bool:
    return isinstance(request.match_info.route.resource, web.StaticResource)


def _is_cross_origin(request: web.Request) -> bool:
    """A browser says where a request comes from; a program such as curl says nothing."""
    if fetched_from := request.headers.get("Sec-Fetch-Site"):
        return fetched_from not in ("same-origin", "none")
    ours = (None, f"http://{request.host}", f"https://{request.host}")
    return request.headers.get("Origin") not in ours


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(*(text.encode("utf-8", "surrogatepass") for text in (given, secret)))
