"""Data sets in tables: a CSV of path and label, and Hugging Face-style Parquet."""

import csv
import io
import json
import logging
import mmap
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

from ood_guard.errors import GuardError
from ood_guard.images import is_image
from ood_guard.paths import expand_home
from ood_guard.samples import SPLITS, Sample, label_of

logger = logging.getLogger(__name__)

_PATH_COLUMNS = (
    *("path", "imagepath", "imgpath", "filepath", "file", "filename", "imagefile", "imagename"),
    *("image", "img", "paths", "filepaths", "images"),
)
_LABEL_COLUMNS = ("label", "labels", "class", "classname", "category", "target", "finelabel")
_FILE_NAME = re.compile(r"\S\.[A-Za-z][A-Za-z0-9]{2,3}$")


def read_csv(path: Path) -> list[Sample]:
    """Rows of path, label and optionally split. Paths are relative to the table's folder."""
    header, rows = _header_and_rows(path)
    columns = [_column(path, header, names) for names in (_PATH_COLUMNS, _LABEL_COLUMNS, ["split"])]
    if columns == [0, None, None] and len(header) == 2:
        columns[1] = 1
        logger.warning("Taking the column %r of %s for the labels.", header[1], path)
    elif columns[1] is None:
        _note_unlabelled(path, header, columns)

    samples = []
    for line, row in rows:
        place = f"{path}, line {line}"
        if len(row) > len(header):
            raise GuardError(
                f"{place}: {len(row)} cells under {len(header)} headings. "
                "Put quotes around values that hold the delimiter."
            )
        file, label, split = (row[i] if i is not None and i < len(row) else "" for i in columns)
        if not file or "\n" in file + label:
            raise GuardError(f"{place}: no path, or a line break in a cell: {row!r:.200}.")
        image = _beside(path, file)
        samples.append(Sample(image, partial(Path, image), label_of(label), _split(place, split)))
    if samples and not any(os.path.exists(sample.name) for sample in samples):  # noqa: PTH110
        raise GuardError(
            f"None of the files in {path} exists; the first is {samples[0].name}. "
            "Paths must be absolute, or start from the table's folder."
        )
    return samples


def _header_and_rows(path: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    from charset_normalizer import from_path

    match = from_path(path, cp_isolation=["utf_8", "utf_16"], threshold=100).best()
    if match is None:
        raise GuardError(f'{path} is not Unicode text. Save it as "CSV UTF-8".')
    text = str(match)

    def fit(delimiter: str) -> int:
        """The right delimiter leaves file names, and their heading, in cells of their own."""
        start = [row for _, row in islice(_rows(path, text[:50_000], delimiter), 100)]
        return sum(min(len(row), 2) for row in start if _is_header(row) or _names_file(row))

    rows = list(_rows(path, text, max(",;\t|", key=fit), strict=True))
    candidates = [i for i, (_, row) in enumerate(rows) if _is_header(row)]
    at = max(candidates, key=lambda i: len(rows[i][1]), default=None)  # A title may say "Images".
    if at is None:
        if all(len(row) <= 2 and _names_file(row[:1]) for _, row in rows):
            return ["path", "label"], rows
        raise GuardError(f'{path} has no column of image files. Start it with "path,label".')
    for line, row in rows[:at]:  # Titles may stand above the header, but images may not.
        if any(_names_file([cell]) and is_image(Path(_beside(path, cell))) for cell in row):
            raise GuardError(f"{path}, line {line}: an image above the headings. Put those first.")
    header = rows[at][1]
    return header, [(line, row) for line, row in rows[at:] if row != header]


def _rows(
    path: Path, text: str, delimiter: str, strict: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold something, trimmed, with the lines on which they start."""
    lines = (line.rstrip(" \n\x1a") + "\n" for line in io.StringIO(text, newline=None))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    start = 1
    try:
        for row in reader:
            cells = [cell.strip(" \t\u00a0\ufeff") for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise GuardError(f"{path}, line {start}: {error}. Check the quotes there.") from error


def _names_file(row: list[str]) -> bool:
    return any(_FILE_NAME.search(cell) for cell in row)


def _is_header(row: list[str]) -> bool:
    return any(_plain(cell) in _PATH_COLUMNS for cell in row) and not _names_file(row)


def read_parquet(*paths: Path) -> list[Sample]:
    """A column of images (bytes, a path, or a struct of both), and optionally label and split."""
    import pyarrow as pa

    # Parquet has no random access to a row, so the images are spooled to a nameless file.
    rows: list[tuple[str, str | slice, str | None, str | None]] = []
    with tempfile.TemporaryFile() as spool:
        spool.write(b"\0")  # An empty file cannot be mapped.
        for path in paths:
            try:
                rows.extend(_parquet_rows(path, spool))
            except pa.ArrowException as error:
                raise GuardError(f"{path} is not a readable Parquet file: {error}") from error
        spool.flush()
        spooled = mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ)

    def read(image: str | slice) -> Path | bytes:
        return spooled[image] if isinstance(image, slice) else Path(image)

    return [Sample(name, partial(read, image), label, split) for name, image, label, split in rows]


def _parquet_rows(
    path: Path, spool: IO[bytes]
) -> Iterator[tuple[str, str | slice, str | None, str | None]]:
    """Each row's name, image (a path, or where it is in the spool), label and split."""
    from pyarrow.parquet import ParquetFile

    table = ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
    header = table.schema_arrow.names
    metadata = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    classes = {name: f["names"] for name, f in features.items() if "names" in f}
    labelled = [*_LABEL_COLUMNS, *map(_plain, classes if len(classes) == 1 else [])]
    wanted = (["image", "img", *_PATH_COLUMNS], labelled, ["split"])
    columns = [_column(path, header, names) for names in wanted]
    if columns[0] is None:
        raise GuardError(f"{path} has no column named 'image', only {header}.")
    if columns[1] is None:
        _note_unlabelled(path, header, columns)
    keys = [None if at is None else header[at] for at in columns]
    words = [*re.split(r"[-_.]", path.name.lower()), path.parent.name.lower()]
    named_split = next((SPLITS[word] for word in words if word in SPLITS), None)

    batches = table.iter_batches(16, columns=[key for key in keys if key], use_threads=False)
    for index, row in enumerate(row for batch in batches for row in batch.to_pylist()):
        name = f"{path}[{index}]"
        image, label, split = map(row.get, keys)
        if isinstance(image, dict):
            image = image.get("bytes") or image.get("path")
        if isinstance(image, str):
            image = _beside(path, image)
        elif isinstance(image, bytes | None):
            image = slice(spool.tell(), spool.tell() + spool.write(image or b""))
        else:
            raise GuardError(f"{name}: expected a path or an image file's bytes in {keys[0]!r}.")
        label = _parquet_label(name, label, classes.get(keys[1]))
        yield name, image, label, _split(name, split) or named_split


def _parquet_label(place: str, value: object, classes: list[str] | None) -> str | None:
    if isinstance(value, list | dict):
        raise GuardError(f"{place}: expected one label, but found {value!r:.200}.")
    if classes and isinstance(value, int):
        if value >= len(classes):
            raise GuardError(f"{place} has the label {value}, but only {len(classes)} classes.")
        value = classes[value] if value >= 0 else None  # Hugging Face's mark of an unlabelled row.
    return label_of(value)


def _plain(heading: str) -> str:
    return re.sub(r"[\s_#-]", "", heading).lower()


def _column(path: Path, header: Sequence[str], names: Sequence[str]) -> int | None:
    """Where the first of these names stands, whatever its case and spacing."""
    plain = list(map(_plain, header))
    name = next((name for name in names if name in plain), None)
    if name is not None and plain.count(name) > 1:
        raise GuardError(f"{path} has several columns named {name!r}. Keep one.")
    return None if name is None else plain.index(name)


def _note_unlabelled(path: Path, header: Sequence[str], used: Sequence[int | None]) -> None:
    if others := [heading for at, heading in enumerate(header) if heading and at not in used]:
        logger.warning("%s has no column named 'label'. Not used: %s.", path, others)


def _beside(table: Path, file: str) -> str:
    return str(table.parent / expand_home(file.replace("\\", "/")))


def _split(place: str, value: object) -> str | None:
    if value in (None, ""):
        return None
    if (split := SPLITS.get(str(value).lower())) is None:
        raise GuardError(f"{place}: the split must be train, val or test, not {value!r}.")
    return split
