"""An upload's lines, in a file that has no name and so outlives no crash."""

import tempfile
import time

from batchrunner.core.upload import Upload
from batchrunner.protocols.batches.api import BatchApi

_ENVELOPE = 10_000  # bytes left for what a request adds to its file


class LineFile:
    def __init__(self, upload: Upload, api: BatchApi, cap: int | None) -> None:
        self.upload = upload
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 - whoever sends it closes it
        self.count = 0
        self.unstored = 0  # lines whose jobs are on their way to a commit
        self.touched_at = time.monotonic()
        self._most = min(api.MAX_LINES, cap or api.MAX_LINES)
        self._opening, self._between, self._closing = api.FRAME
        self._bytes_left = api.MAX_BYTES - _ENVELOPE

    @property
    def room(self) -> int:
        return self._most - self.count

    def fits(self, line: bytes) -> bool:
        """A line that is too large for any file goes alone, for the provider to reject."""
        return not self.count or (self.room > 0 and len(line) < self._bytes_left)

    def add(self, line: bytes) -> int:
        """Return the line's number."""
        self._bytes_left -= self.file.write((self._between if self.count else self._opening) + line)
        self.count += 1
        return self.count

    def finish(self) -> None:
        self.file.write(self._closing)
        self.file.flush()
