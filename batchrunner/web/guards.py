"""Who may use the page. Other sites in the same browser are the likeliest to try."""

import hmac
import ipaddress
import re
import secrets

from aiohttp import web
from aiohttp.typedefs import Handler

from batchrunner.web.links import own
from batchrunner.web.site import Site, redirect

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


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers["Cache-Control"] = "no-cache" if _is_static(request) else "no-store"


async def form(request: web.Request) -> dict[str, str]:
    try:
        return {key: text for key, text in (await request.post()).items() if isinstance(text, str)}
    except (ValueError, LookupError):
        raise web.HTTPBadRequest(text="The form cannot be read: send it as UTF-8.") from None


@web.middleware
async def local_host_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    """A site that points its own name at 127.0.0.1 could otherwise read every page."""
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
    """Admits a program by its bearer token, and a browser by a cookie that the token earns.

    Any host name will do: a site that borrows this address has neither.
    """

    def __init__(self, site: Site, token: str) -> None:
        self._site = site
        self._token = token.strip() or token
        # Cookies ignore ports, so the token itself would reach every other server on the host.
        self._session = secrets.token_urlsafe()
        self._cookie = f"batchrunner_{secrets.token_hex(4)}"

    @web.middleware
    async def admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path in ("/sign-in", "/healthz") or _is_static(request) or self._knows(request):
            return await handler(request)
        if request.method == "GET":
            return self._ask(request.raw_path, wrong=False)
        # A change cannot be made again by a redirect, so lead back to the page that asked for it.
        sender = re.sub(r"^https?://[^/]*", "", request.headers.get("Referer", ""))
        return self._ask(sender or "/", wrong=False)

    async def sign_in(self, request: web.Request) -> web.Response:
        to = own(request.query.get("to")) or "/"
        if request.method != "POST":
            return redirect(to) if self._knows(request) else self._ask(to, wrong=False)
        if not _same((await form(request)).get("token", "").strip(), self._token):
            return self._ask(to, wrong=True)
        response = redirect(to)
        secure = request.headers.get("Origin", "").startswith("https:")
        response.set_cookie(
            self._cookie, self._session, httponly=True, samesite="Lax", secure=secure
        )
        return response

    def _knows(self, request: web.Request) -> bool:
        bearer = _same(request.headers.get("Authorization", ""), f"Bearer {self._token}")
        return bearer or _same(request.cookies.get(self._cookie, ""), self._session)

    def _ask(self, to: str, *, wrong: bool) -> web.Response:
        response = self._site.render("sign_in.html", status=401, to=to, wrong=wrong)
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
