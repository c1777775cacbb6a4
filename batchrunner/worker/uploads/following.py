"""Following a batch that the provider has: to its end, its results, and the last of its files."""

import logging
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from batchrunner.core.upload import Remote
from batchrunner.store import upload_lines
from batchrunner.worker.uploads import advice, refusals
from batchrunner.worker.uploads.collector import unanswered
from batchrunner.worker.uploads.http import Failed
from batchrunner.worker.uploads.tended import Tended


async def poll(one: Tended) -> None:
    upload, provider, before = one.upload, one.provider, one.upload.notes.remote
    assert before
    try:
        remote = await provider.insist(partial(provider.api.get, before.id))
    except Failed as failure:
        if failure.reply.http_status != 404:
            raise
        return await _miss(one, before.id)
    # Once collecting has begun, it holds fewer jobs for that reason alone.
    begun = before.over and upload.notes.until
    if not (upload.notes.recalled or begun) and await _is_unwanted(one):
        await one.save(recalled=True)
    if before.phase == "cancelling" and not remote.over:
        remote.phase = "cancelling"  # not every provider has a word for it
    if (kept := one.to_keep(remote)) != before:
        was_accepted = upload.accepted
        await one.save(remote=kept, until=upload.notes.until if before.over else None)
        if upload.accepted and not was_accepted:
            await refusals.note_acceptance(one)
    if remote.over:
        return await _collect(one, remote)
    if upload.notes.recalled and remote.phase != "cancelling":
        return await _recall(one, kept)
    return await one.rest()


async def tidy(one: Tended) -> None:
    provider, urls = one.provider, []
    if one.upload.notes.size:  # or else nothing was ever sent
        with suppress(Failed):
            urls = await provider.insist(partial(provider.api.leftovers, one.upload))
    for url in urls:
        try:
            await provider.insist(partial(provider.http.ask, "DELETE", url))
        except Failed as failure:
            if failure.reply.http_status != 404:
                name = url.rpartition("/")[2]
                one.say(logging.INFO, f"{name} stays at the provider{failure.reply.evidence}")
    await one.save("closed")


async def _miss(one: Tended, batch_id: str) -> None:
    """It may be billing in another account, so its jobs are never sent again unasked."""
    if not await one.has_waited_out_lag():
        return await one.rest()
    if await one.count_held():
        raise advice.Held(advice.vanished(one.upload, batch_id))
    return await one.release()


async def _is_unwanted(one: Tended) -> bool:
    upload, held = one.upload, await one.count_held()
    return upload.overdue or one.provider.api.should_cancel(upload.notes.size, held)


async def _recall(one: Tended, remote: Remote) -> None:
    one.say(logging.INFO, "cancelling an upload")
    try:
        await one.provider.insist(partial(one.provider.api.cancel, remote.id))
    except Failed as failure:
        if failure.reply.outcome != "rejected":  # as it is if the batch has just ended
            raise
        return await one.rest()
    one.intervals = one.provider.intervals()
    return await one.save(remote=replace(remote, phase="cancelling"))


async def _collect(one: Tended, remote: Remote) -> None:
    collector, upload = one.collector, one.upload
    is_last = await one.has_waited_out_lag()
    whole = await collector.collect(remote)
    if await one.context.read(upload_lines.left, upload.id, 1):
        if not (whole or is_last):
            return await one.rest()
        if remote.phase == "failed" and remote.objections and not remote.written:
            read = one.provider.http.reply
            replies = {o.line: read(o.status, {"error": o.error}) for o in remote.objections}
            named = {line: reply for line, reply in replies.items() if line}
            return await refusals.handle(one, next(iter(replies.values())), named)
        why = f"the provider's batch ended as {remote.state}, with no line for it"
        await collector.store_the_rest(unanswered(why))
    one.say(logging.INFO, "collected", state=remote.state, jobs=upload.notes.size)
    if remote.done:
        one.context.refused.pop(upload.lane_id, None)
    return await one.release()
