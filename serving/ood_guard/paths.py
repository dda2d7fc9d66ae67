"""Paths as a user types them."""

import os
from pathlib import Path


def expand_home(path: str | os.PathLike[str]) -> str:
    """The path with a leading `~` or `~user` filled in, as a shell does.

    `Path.expanduser` raises on a name such as "~draft.jpg", and respells "./photo.jpg".
    """
    return os.path.expanduser(path)  # noqa: PTH111


def exists(path: str | os.PathLike[str]) -> bool:
    """`Path.exists` says no to a forbidden path too. This raises, so that the cause is named."""
    try:
        Path(path).stat()
    except FileNotFoundError, NotADirectoryError, ValueError:
        return False
    return True
