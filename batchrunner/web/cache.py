"""What the server keeps from one request to the next, and only for a while."""

import secrets
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")

MIN_SECONDS = 1.0
# A report is kept this many times as long as it took, which bounds its share of a processor.
REST = 20
MAX_SECONDS = 30.0


@dataclass
class _Entry(Generic[Value]):
    value: Value | None = None
    expires_at: float = 0.0
    lock: threading.Lock = field(default_factory=threading.Lock)


class Cache(Generic[Key, Value]):
    """Reports kept for a moment, so that any number of tabs cost the database one query."""

    def __init__(self, load: Callable[[Key], Value]) -> None:
        self._load = load
        self._lock = threading.Lock()
        self._entry = lru_cache(maxsize=64)(lambda _: _Entry[Value]())

    def __call__(self, key: Key) -> Value:
        with self._lock:
            entry = self._entry(key)
        with entry.lock:
            started = time.monotonic()
            if entry.value is None or started >= entry.expires_at:
                entry.value = self._load(key)
                now = time.monotonic()
                entry.expires_at = now + min(max(MIN_SECONDS, REST * (now - started)), MAX_SECONDS)
            return entry.value

    def clear(self) -> None:
        self._entry.cache_clear()


class Recent(Generic[Value]):
    """What one page leaves for the next. A link has only the key, so it can put no words there."""

    def __init__(self) -> None:
        self._kept: deque[tuple[str, Value]] = deque(maxlen=256)

    def keep(self, value: Value) -> str:
        key = secrets.token_hex(4)
        self._kept.append((key, value))
        return key

    def get(self, key: str | None) -> Value | None:
        return dict(self._kept.copy()).get(key or "")
