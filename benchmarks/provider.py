"""A provider that costs almost no CPU: canned Chat replies, chosen by the path's first part.

Run as a script, it prints its port and serves until its standard input closes.
"""

import asyncio
import heapq
import json
import re
import resource
import sys

import uvloop

SLOW_SECONDS = 0.5
TRICKLE_CHUNKS, TRICKLE_SECONDS = 45, 1.0
ENVELOPE = {"id": "chatcmpl-1", "created": 1, "model": "gpt-4o-mini"}


def usage(output):
    return {"prompt_tokens": 20, "completion_tokens": output, "total_tokens": 20 + output}


def whole(status, document):
    body = json.dumps(document).encode()
    head = f"HTTP/1.1 {status}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return head.encode() + b"\r\n\r\n" + body


def framed(data):
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(event), event)


def chunk(delta, finish_reason=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return framed(json.dumps({**ENVELOPE, "object": "chat.completion.chunk", "choices": [choice]}))


MESSAGE = {"role": "assistant", "content": "The review is positive, with one complaint."}
CHOICE = {"index": 0, "message": MESSAGE, "finish_reason": "stop"}
SHORT = whole(
    "200 OK", {**ENVELOPE, "object": "chat.completion", "choices": [CHOICE], "usage": usage(9)}
)
NOT_FOUND = whole("404 Not Found", {})
OPENING = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
)
WORD = chunk({"content": " word"})
CLOSING = (
    chunk({}, "stop")
    + framed(json.dumps({**ENVELOPE, "choices": [], "usage": usage(200)}))
    + framed("[DONE]")
    + b"0\r\n\r\n"
)
STREAM = OPENING + WORD * 200 + CLOSING
SLOTS_FREE_AT = {}
CACHED_DOCUMENTS, READ_SECONDS, ANSWER_SECONDS = 10, 0.2, 0.02
CACHE = {}  # when each document had been read, the least lately used first


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.head, self.awaited = transport, b"", 0

    def data_received(self, data):
        """A body is hardly read. No client here sends a request before the last is answered."""
        if not self.awaited:
            self.head, blank, data = (self.head + data).partition(b"\r\n\r\n")
            if not blank:
                return
            length = self.head.lower().partition(b"content-length:")[2].partition(b"\r")[0]
            self.awaited = int(length or 0)
            self.document = None
        if not self.document and self.head.startswith(b"POST /documents/"):
            self.document = re.search(rb"Document \d+", data)
        self.awaited -= len(data)
        if not self.awaited:
            head, self.head = self.head, b""
            self.answer(head)

    def answer(self, head):
        if head.startswith(b"POST /short/"):
            self.transport.write(SHORT)
        elif head.startswith(b"POST /stream/"):
            self.transport.write(STREAM)
        elif head.startswith(b"POST /slow/"):
            asyncio.get_running_loop().call_later(SLOW_SECONDS, self.send, SHORT)
        elif head.startswith(b"POST /trickle/"):
            self.send(OPENING)
            self.trickle(TRICKLE_CHUNKS)
        elif head.startswith(b"POST /gpu/"):
            slots, seconds = head.split(b"/")[2:4]
            self.queue_up((slots, seconds), int(slots), lambda _: float(seconds))
        elif head.startswith(b"POST /documents/"):
            self.queue_up("documents", 4, self.read_and_answer)
        else:
            self.transport.write(NOT_FOUND)

    def read_and_answer(self, begins_at):
        """The seconds that it takes, which depend on whether its document is in the cache."""
        read_at = CACHE[self.document[0]] = CACHE.pop(self.document[0], begins_at + READ_SECONDS)
        if len(CACHE) > CACHED_DOCUMENTS:
            del CACHE[next(iter(CACHE))]
        return ANSWER_SECONDS + READ_SECONDS * (read_at > begins_at)

    def queue_up(self, server, slots, seconds_from):
        """/gpu/SLOTS/SECONDS works on a few calls at once, and queues the rest."""
        loop = asyncio.get_running_loop()
        free_at = SLOTS_FREE_AT.setdefault(server, [0.0] * slots)
        begins_at = max(free_at[0], loop.time())
        done_at = begins_at + seconds_from(begins_at)
        heapq.heapreplace(free_at, done_at)
        loop.call_at(done_at, self.send, SHORT)

    def trickle(self, left):
        self.send(WORD if left else CLOSING)
        if left:
            asyncio.get_running_loop().call_later(TRICKLE_SECONDS, self.trickle, left - 1)

    def send(self, data):
        if not self.transport.is_closing():
            self.transport.write(data)


async def main():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65536), hard))
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", backlog=8192)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    uvloop.run(main())
