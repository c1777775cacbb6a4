"""The page on a filled database: how quickly it answers, and a reader who keeps it open."""

import html
import os
import re
import secrets
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from statistics import median
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

from tests.support.project import COMMAND

ROUNDS = 5
REFRESH_SECONDS = 2  # as in page.js

_TOKEN = secrets.token_hex()
_open = build_opener(ProxyHandler({})).open


def measure(database: str, batch: str) -> dict[str, float]:
    """Median milliseconds. A page marked uncached had to read its counts and charts afresh."""
    own = _batch_page(batch)
    with _serving(database) as site:
        listing = _get(site + own)
        job = html.unescape(re.search(r'href="(/job\?[^"]+)"', listing)[1])
        cursor = re.search(r"cursor=after-(\d+)-", listing)
        last = f"&cursor=before-{cursor[1]}-{10**17}" if cursor else ""
        counted = {"batches": "/", "batch": own, "review": "/review", "metrics": "/metrics"}
        others = {
            "last jobs": own + last,
            "failed jobs": f"{own}&status=failed",
            "search without a match": f"{own}&search=no+such+words",
            "job": job,
        }
        times = {name: _median(site + path) for name, path in (counted | others).items()}

    # A new server is the only sure way to an empty cache. The job page warms its templates.
    fresh = {"batches": [], "batch": []}
    for _ in range(3):
        with _serving(database) as site:
            _get(site + job)
            for name, samples in fresh.items():
                samples.append(_milliseconds(site + counted[name]))
    return times | {f"{name}, uncached": median(samples) for name, samples in fresh.items()}


@contextmanager
def watching(database: str, batch: str) -> Iterator[None]:
    """Keep two tabs open, on the batches and on this one. A refresh that fails is an error."""
    closed = threading.Event()

    def tab(url):
        while not closed.wait(REFRESH_SECONDS):
            _get(url)

    with _serving(database) as site, ThreadPoolExecutor() as pool:
        urls = [f"{site}/", site + _batch_page(batch)]
        for url in urls:
            _get(url)
        tabs = [pool.submit(tab, url) for url in urls]
        try:
            yield
        finally:
            closed.set()
        for one in tabs:
            one.result()


@contextmanager
def _serving(database):
    with (
        tempfile.TemporaryDirectory() as home,
        subprocess.Popen(
            [COMMAND, "serve", "--port", "0"],
            cwd=home,
            env={
                "PATH": os.defpath,
                "HOME": home,
                "BATCHRUNNER_DB": _absolute(database),
                "BATCHRUNNER_TOKEN": _TOKEN,
            },
            stderr=subprocess.PIPE,
            text=True,
        ) as server,
    ):
        try:
            said = server.stderr.readline()
            if not (address := re.search(r"http://127\.0\.0\.1:\d+", said)):
                raise SystemExit(f"The page did not start: {said}")
            yield address[0]
        finally:
            server.terminate()


def _absolute(database):
    return database if "://" in database else os.path.abspath(database)


def _batch_page(batch):
    return f"/batch?{urlencode({'name': batch})}"


def _get(url):
    request = Request(url, headers={"Authorization": f"Bearer {_TOKEN}"})
    with _open(request, timeout=120) as response:
        return response.read().decode()


def _milliseconds(url):
    began = time.perf_counter()
    _get(url)
    return 1000 * (time.perf_counter() - began)


def _median(url):
    return median(_milliseconds(url) for _ in range(ROUNDS))
