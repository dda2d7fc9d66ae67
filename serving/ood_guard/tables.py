"""Data sets in tables: a CSV of path and label, and Hugging Face-style Parquet."""

import csv
import io
import json
import mmap
import re
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from ood_guard.errors import GuardError
from ood_guard.images import ImageSource
from ood_guard.samples import SPLITS, Sample, class_name

_PATH_COLUMNS = (
    *("path", "imagepath", "imgpath", "filepath", "file", "filename", "imagefile", "imagename"),
    *("image", "img", "paths", "filepaths", "images"),
)
_LABEL_COLUMNS = ("label", "labels", "class", "classname", "category", "target", "finelabel")
_FILE_NAME = re.compile(r"\S\.[A-Za-z][A-Za-z0-9]{2,3}$")


def read_csv(path: Path) -> list[Sample]:
    """Rows of path, label and optionally split. Paths are relative to the table's folder."""
    from charset_normalizer import from_path

    text = from_path(path, cp_isolation=["utf_8", "utf_16"], threshold=100).best()
    if text is None:
        raise GuardError(f'{path} is not Unicode text. Save it as "CSV UTF-8".')
    try:
        tables = [_rows(str(text), delimiter) for delimiter in ",;\t|"]
    except csv.Error as error:
        raise GuardError(f"{path} is not a CSV table: {error}.") from error
    # The right delimiter is the one that leaves the most file names standing alone in a cell.
    rows = max(tables, key=lambda rows: sum(_weight(row) for _, row in rows))

    first = next((i for i, (_, row) in enumerate(rows) if _column(row, _PATH_COLUMNS) >= 0), -1)
    if first >= 0:
        header, rows = rows[first][1], rows[first + 1 :]
    elif all(len(row) <= 2 and _FILE_NAME.search(row[0]) for _, row in rows):
        header = ["path", "label"][: max((len(row) for _, row in rows), default=2)]
    else:
        raise GuardError(f'{path} has no column of image files. Start it with "path,label".')
    columns = [_column(header, names) for names in (_PATH_COLUMNS, _LABEL_COLUMNS, ["split"])]
    if columns[1] < 0 and columns[2] < 0 and len(header) == 2:
        columns[1] = 1 - columns[0]

    samples = []
    for line, row in rows:
        if row == header:
            continue
        if len(row) > len(header):
            raise GuardError(
                f"{path}, line {line}: {len(row)} cells under {len(header)} headings. "
                "Put quotes around values that hold the delimiter."
            )
        file, label, split = (row[i] if 0 <= i < len(row) else "" for i in columns)
        if not file or "\n" in file + label or (split and split.lower() not in SPLITS):
            raise GuardError(
                f"{path}, line {line}: expected a path, a label and perhaps train, val or test, "
                f"but found {row!r:.200}."
            )
        image = path.parent / Path(file.replace("\\", "/")).expanduser()
        name = class_name(label) if label else None
        samples.append(Sample(str(image), partial(Path, image), name, SPLITS.get(split.lower())))
    return samples


def _rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """The rows that hold something, trimmed, with their line numbers."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows = []
    for row in reader:
        cells = [cell.strip(" \t\u00a0\ufeff\x1a") for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append((reader.line_num, cells))
    return rows


def _weight(row: list[str]) -> int:
    has_file = any(_FILE_NAME.search(cell) for cell in row) or _column(row, _PATH_COLUMNS) >= 0
    return has_file * min(len(row), 2)


def _column(header: Sequence[str], names: Sequence[str]) -> int:
    """Where the first of these names stands, whatever its case and spacing; -1 if nowhere."""
    plain = [re.sub(r"[\s_-]", "", heading).lower() for heading in header]
    return next((plain.index(name) for name in names if name in plain), -1)


def read_parquet(path: Path) -> list[Sample]:
    """A column of images (bytes, a path, or a struct of both) and optionally one of labels."""
    import pyarrow as pa

    try:
        return _read_parquet(path)
    except pa.ArrowException as error:
        raise GuardError(f"{path} is not a readable Parquet file: {error}") from error


def _read_parquet(path: Path) -> list[Sample]:
    from pyarrow.parquet import ParquetFile

    table = ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
    headings = table.schema_arrow.names
    image_at = _column(headings, ["image", "img", *_PATH_COLUMNS])
    label_at = _column(headings, _LABEL_COLUMNS)
    if image_at < 0:
        raise GuardError(f"{path} has no column named 'image', only {headings}.")
    image_column = headings[image_at]
    label_column = headings[label_at] if label_at >= 0 else None
    metadata = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    names = metadata.get("info", {}).get("features", {}).get(label_column, {}).get("names")
    words = [*re.split(r"[-_.]", path.name.lower()), path.parent.name.lower()]
    split = next((SPLITS[word] for word in words if word in SPLITS), None)

    # Parquet has no random access to a row, so the images are spooled to a nameless file.
    rows: list[tuple[Path | slice, object]] = []
    with tempfile.TemporaryFile() as spool:
        spool.write(b"\0")  # An empty file cannot be mapped.
        for batch in table.iter_batches(64, columns=[c for c in (image_column, label_column) if c]):
            for row in batch.to_pylist():
                image = row[image_column]
                if isinstance(image, dict):
                    image = image.get("bytes") or image.get("path")
                if isinstance(image, str):
                    rows.append((path.parent / image, row.get(label_column)))
                else:
                    start = spool.tell()
                    spool.write(image if isinstance(image, bytes) else b"")
                    rows.append((slice(start, spool.tell()), row.get(label_column)))
        spool.flush()
        spooled = mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ)

    def reader(place: Path | slice) -> Callable[[], ImageSource]:
        return lambda: spooled[place] if isinstance(place, slice) else place

    def label(value: object) -> str | None:
        if names and isinstance(value, int):  # Hugging Face marks an unlabelled row with -1.
            value = names[value] if 0 <= value < len(names) else None
        return None if value is None else class_name(value)

    return [
        Sample(f"{path}[{index}]", reader(place), label(value), split)
        for index, (place, value) in enumerate(rows)
    ]
