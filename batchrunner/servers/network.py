"""What the environment says of the way to a server: its proxy, and the certificates to trust."""

import ipaddress
import os
import ssl
import urllib.request
from functools import cache

from yarl import URL

from batchrunner.core.errors import UsageError


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host}".endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def proxy_for(url: URL) -> str | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(url.host_port_subcomponent or ""):
        return None
    if "://" in proxy and not proxy.startswith(("http://", "https://")):
        raise UsageError("only HTTP proxies work: change the proxy variable, or set NO_PROXY")
    return proxy if "://" in proxy else f"http://{proxy}"


@cache
def trusted() -> ssl.SSLContext:
    context = ssl.create_default_context()  # reads SSL_CERT_FILE and SSL_CERT_DIR itself
    for variable in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        if path := os.environ.get(variable):
            try:
                context.load_verify_locations(path)
            except OSError as error:
                raise UsageError(f"{variable} names no usable certificates: {error}") from None
    return context
