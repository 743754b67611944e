"""A cache that lives as long as the object that owns it."""

from collections.abc import Callable, Hashable
from threading import RLock
from typing import Any


class Cache:
    """Thread-safe. It pickles as empty, since its values may hold addresses of compiled code."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._lock = RLock()

    def __reduce__(self) -> tuple[type[Cache], tuple[()]]:
        return Cache, ()

    def get_or_build[T](self, key: Hashable, build: Callable[[], T]) -> T:
        if key not in self._values:
            with self._lock:
                if key not in self._values:
                    self._values[key] = build()
        value: T = self._values[key]
        return value
