"""Cancelling uploads at their providers, for a command that is no worker."""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from batchrunner.config import Config
from batchrunner.core.errors import UsageError
from batchrunner.core.upload import Upload
from batchrunner.protocols import protocol_named
from batchrunner.servers.http import Client
from batchrunner.worker.uploads.provider import Failed, Provider

_PATIENCE = 5.0


def cancel_at_providers(config: Config, wanted: Sequence[tuple[Upload, int]]) -> list[str]:
    """Takes each upload with the number of its lines that are still wanted.

    Returns a sentence for each that should have stopped, and may yet be billing.
    """
    with ThreadPoolExecutor(1) as thread:  # the caller's may have a running loop
        problems = [
            thread.submit(asyncio.run, _try_to_cancel(config, *one)).result() for one in wanted
        ]
    return [problem for problem in problems if problem]


async def _try_to_cancel(config: Config, upload: Upload, wanted: int) -> str | None:
    remote, name = upload.notes.remote, upload.lane.endpoint
    if remote is None:
        return f"An upload to {name!r} is unconfirmed, until the next run looks for it."
    try:
        address = config.addresses(name)[0]
        client = Client(address, protocol_named(address.endpoint.protocol))
        try:
            await _cancel(Provider(address, client, _PATIENCE), upload, remote.id, wanted)
        finally:
            await client.close()
    except (UsageError, Failed) as error:
        if time.time() < (remote.deadline or 0):
            why = error.reply.evidence if isinstance(error, Failed) else f" ({error})"
            return f"Upload {remote.id} could not be cancelled at {name!r}{why}."
    return None


async def _cancel(provider: Provider, upload: Upload, batch_id: str, wanted: int) -> None:
    if not provider.api.should_cancel(upload.notes.size, wanted):
        return
    try:
        await provider.repeat(partial(provider.api.cancel, batch_id))
    except Failed:
        with suppress(Failed):
            remote = await provider.once(provider.api.get(batch_id))
            if remote.over or remote.phase == "cancelling":
                return
        raise
