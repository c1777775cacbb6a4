"""Buying an upload exactly once: a create is never repeated, and one in doubt is searched for."""

import logging
from functools import partial

from msgspec.structs import replace

from batchrunner import log
from batchrunner.core.upload import Remote
from batchrunner.store import uploads
from batchrunner.worker.uploads import refusals, search
from batchrunner.worker.uploads.gathering import Gathering
from batchrunner.worker.uploads.http import Failed
from batchrunner.worker.uploads.tended import Lost, Tended


async def buy(one: Tended, gathering: Gathering) -> None:
    """If the upload is still `preparing` afterwards, nothing was bought."""
    context, provider, upload, api = one.context, one.provider, one.upload, one.provider.api
    await one.save(size=gathering.count, path=gathering.path, warning=api.WARNING)
    try:
        file_id = await provider.insist(partial(api.send_file, upload, gathering.file))
        await one.save(file_id=file_id)
        strangers = [] if api.LABELLED else await search.lookalikes(provider, upload)
    except Failed as failure:
        if failure.reply.outcome != "rejected":
            return one.hold_lane(failure.reply)
        return await refusals.handle(one, failure.reply)
    if context.stop.is_leaving or await one.count_held() < gathering.count:
        return None

    term = context.lease.term
    await one.save("unconfirmed", strangers=tuple(remote.id for remote in strangers))
    if not context.lease.unbroken_since(term):  # after a freeze it may be another's
        return await one.release()
    try:
        remote = await provider.once(api.create(upload, gathering.file))
    except Failed as failure:
        reply, status = failure.reply, failure.reply.http_status or 0
        if reply.outcome == "blocked" and not status:  # it was never sent
            return await one.release()
        if (400 <= status < 500 and status not in (408, 409)) or status == 501:
            return await refusals.handle(one, reply)
        doubt = f"an upload may or may not have arrived{reply.evidence}, so it is searched for"
        return one.say(logging.WARNING, doubt)
    await _confirm(one, remote)
    return None if remote.over else await one.rest()


async def resolve(one: Tended) -> None:
    """Only a list that is read after the longest lag proves that nothing was bought."""
    provider, upload = one.provider, one.upload
    is_last = await one.has_waited_out_lag()
    known = {other.notes.remote.id for other in one.context.open.values() if other.notes.remote}
    for remote in await search.lookalikes(provider, upload):
        if remote.id in known and not provider.api.LABELLED:
            continue
        ours = await provider.insist(partial(search.is_ours, provider, upload, remote))
        if ours:
            return await _confirm(one, remote)
        if ours is None:
            is_last = False
        else:
            await one.save(strangers=(*upload.notes.strangers, remote.id))
    return await (one.release() if is_last else one.rest())


async def _confirm(one: Tended, remote: Remote) -> None:
    upload, provider = one.upload, one.provider
    notes = replace(upload.notes, remote=one.to_keep(remote), until=None, strangers=())
    if not await one.context.write(uploads.confirm, upload.id, notes):
        await provider.insist(partial(provider.api.cancel, remote.id))
        raise Lost  # given up while this worker was frozen, and its jobs sent anew
    upload.stage, upload.notes = "created", notes
    one.say(logging.INFO, "uploaded", jobs=notes.size)
    if notes.warning:
        log.event(logging.WARNING, notes.warning)
    if upload.accepted:
        await refusals.note_acceptance(one)
