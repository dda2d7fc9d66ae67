"""Paths as a user types them."""

import os


def expand_home(path: str | os.PathLike[str]) -> str:
    """The path with a leading `~` or `~user` filled in, as a shell does.

    `Path.expanduser` raises on a name such as "~draft.jpg", and respells "./photo.jpg".
    """
    return os.path.expanduser(path)  # noqa: PTH111
