"""Server-sent events: bytes in, the data of each complete event out."""


def opens_a_stream(start: bytes) -> bool:
    fields = (b"data:", b"event:", b"id:", b"retry:", b":")
    return start.removeprefix(b"\xef\xbb\xbf").startswith(fields)


class EventSplitter:
    """Event names are skipped: every protocol repeats them inside the data."""

    __slots__ = ("_after_cr", "_pending")

    def __init__(self) -> None:
        self._pending: list[bytes] = []
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_cr or b"\r" in chunk:
            chunk = self._with_plain_newlines(chunk)
        if not chunk:
            return []
        pending = self._pending
        if pending:
            ends_event = b"\n\n" in chunk or pending[-1][-1:] == chunk[:1] == b"\n"
            pending.append(chunk)
            if not ends_event:
                return []  # joining only at an event's end keeps a long one linear
            chunk = b"".join(pending)
        *blocks, rest = chunk.split(b"\n\n")
        self._pending = [rest] if rest else []
        return [
            data
            for block in blocks
            if (data := block[6:] if block[:6] == b"data: " and 10 not in block else _data(block))
        ]

    def unfinished(self) -> bytes:
        """The data of a last event that no blank line closed."""
        return _data(b"".join(self._pending))

    def _with_plain_newlines(self, chunk: bytes) -> bytes:
        split_pair = self._after_cr and chunk.startswith(b"\n")
        if chunk:
            self._after_cr = chunk.endswith(b"\r")
        return chunk[split_pair:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _data(block: bytes) -> bytes:
    name, _, data = block.partition(b"\ndata: ")
    if name.startswith(b"event:") and data and 10 not in name and 10 not in data:
        return data
    if block.lstrip().startswith(b"{"):
        return block  # Gemini breaks a stream off with a bare error object
    lines = block.removeprefix(b"\xef\xbb\xbf").split(b"\n")
    return b"\n".join(line[5:].removeprefix(b" ") for line in lines if line.startswith(b"data:"))
