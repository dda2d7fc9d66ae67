"""How long work reports its progress without knowing who watches."""

from collections.abc import Iterable
from typing import Protocol


class Track(Protocol):
    def __call__[T](self, items: Iterable[T], description: str, total: int) -> Iterable[T]:
        """Pass the items through, noting each one."""


def untracked[T](items: Iterable[T], description: str, total: int) -> Iterable[T]:
    return items
