"""What the environment says of the way to a server: its proxy, and the certificates to trust."""

import ipaddress
import os
import re
import ssl
import sys
import urllib.request
from functools import cache

import truststore
from yarl import URL

from batchrunner.core.errors import UsageError

# By words of the error, from OpenSSL, macOS or Windows.
_CERTIFICATE_FIXES = {
    r"expired|not yet valid|validity period": (
        "It is out of date: renew it, or check this machine's clock."
    ),
    r"mismatch|does not match": "It is for another host: use the name that it has in base_url.",
    r"self.signed|issuer|not trusted|trusted root": (
        "Its authority is unknown here: add that to the system's store, or point SSL_CERT_FILE at "
        "its certificate."
    ),
    r"wrong.version.number|record.layer.failure": (
        "The server does not speak TLS on that port: try http:// in base_url."
    ),
    r"": "Ask whoever runs the server, or the proxy before it, to mend its TLS setup.",
}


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
    context: ssl.SSLContext
    variables = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]
    if sys.platform == "linux":
        # The system's store is OpenSSL's here, and truststore would read it for each connection.
        context = ssl.create_default_context()
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # which many a company's authority fails
    else:
        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        variables += ["SSL_CERT_FILE", "SSL_CERT_DIR"]  # which OpenSSL would read by itself
    for variable in variables:
        if path := os.environ.get(variable):
            try:
                context.load_verify_locations(
                    *((None, path) if os.path.isdir(path) else (path, None))
                )
            except OSError as error:
                raise UsageError(f"{variable} names no usable certificates: {error}") from None
    return context


def certificate_fix(error: str) -> str:
    """What to do about a failed TLS handshake."""
    return next(fix for words, fix in _CERTIFICATE_FIXES.items() if re.search(words, error.lower()))
