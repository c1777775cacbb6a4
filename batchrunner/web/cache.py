"""Reports kept for a moment, so that any number of tabs cost the database one query."""

import threading
import time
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
