"""Finding the batch that a create may have made, though its reply never came."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial

import msgspec

from batchrunner.core.upload import Remote, Upload
from batchrunner.protocols.batches.api import HOUR
from batchrunner.worker.uploads.provider import Provider

_CLOCKS_DIFFER = HOUR


async def lookalikes(provider: Provider, upload: Upload) -> list[Remote]:
    """The batches that may be the upload's. Where they have labels, one that is."""
    found = []
    async for remote in _since(provider, upload.created_at - _CLOCKS_DIFFER):
        if provider.api.LABELLED:
            if {upload.label, upload.notes.file_id} & set(remote.labels):
                return [remote]
        elif remote.total == upload.notes.size and remote.id not in upload.notes.strangers:
            found.append(remote)
    return found


async def is_ours(provider: Provider, upload: Upload, remote: Remote) -> bool | None:
    """Without a label only its results can tell, so it is None until there are some."""
    if provider.api.LABELLED:
        return True
    if not (remote.over and remote.results):
        return None
    async with aclosing(provider.api.download(remote.results[0])) as lines:
        first = provider.api.result(msgspec.json.decode(await anext(lines, b"")))
    return upload.job_id(first.line_id) is not None


async def _since(provider: Provider, earliest: float) -> AsyncIterator[Remote]:
    cursor, seen = None, set[str | None]()
    while cursor not in seen:  # a server that ignores the cursor gives the same page again
        seen.add(cursor)
        batches, cursor = await provider.insist(partial(provider.api.page, cursor))
        times = [remote.created_at or earliest for remote in batches]
        for remote, created_at in zip(batches, times, strict=True):
            if created_at >= earliest or provider.api.LABELLED:
                yield remote
        # Few providers promise an order, so only a page that shows one ends the search early.
        if times and times[-1] < min(earliest, times[0]) and times == sorted(times, reverse=True):
            return
