"""A guard as an MLflow pyfunc model. MLflow finds `_load_pyfunc` by its name."""

from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from ood_guard.errors import ImageError
from ood_guard.guard import Guard, Verdict


class GuardModel:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """A row for each image, with its verdict or else its `error`.

        Takes one image, a list or stacked array of them, or a table with an `image` column.
        """
        images = _images(model_input)
        rows = [
            {"error": result.message} if isinstance(result, ImageError) else result.to_dict()
            for result in self._guard.predict_many(images)
        ]
        columns = [*(field.name for field in fields(Verdict)), "error"]
        index = images.index if isinstance(images, pd.Series) else None
        return pd.DataFrame(rows, index, columns)


def _images(given: Any) -> Any:
    if isinstance(given, dict):
        given = pd.DataFrame({name: list(_images(column)) for name, column in given.items()})
    if isinstance(given, pd.DataFrame):
        return given["image"] if "image" in given else given.iloc[:, 0]
    if isinstance(given, np.ndarray):
        one = given.ndim == 2 or (given.ndim == 3 and given.shape[2] in (1, 3, 4))
        return [given] if one else given
    return given if isinstance(given, list | tuple | pd.Series) else [given]


def _load_pyfunc(archive: str) -> GuardModel:
    return GuardModel(Guard.load(archive))
