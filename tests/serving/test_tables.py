import csv
import io
import json
import tracemalloc
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from ood_guard.datasets import read_dataset
from ood_guard.errors import GuardError

CLEAN = "path,label\nimg/a.png,café\nimg/b c.png,NA\n"
ROWS = [("set/img/a.png", "café"), ("set/img/b c.png", "NA")]


@pytest.fixture(autouse=True)
def _beside_a_photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("set/img").mkdir(parents=True)
    Image.new("RGB", (4, 4)).save("set/img/a.png")


def from_csv(content):
    Path("set/table.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_dataset("set/table.csv")


def from_parquet(name="rows.parquet", features=None, **columns):
    metadata = features and {"huggingface": json.dumps({"info": {"features": features}})}
    path = Path("set", name)
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(columns, metadata=metadata), path, row_group_size=20)
    return read_dataset(path)


def labelled(samples):
    return [(str(sample.read()), sample.label) for sample in samples]


SAVED_AS = {
    "clean": CLEAN,
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": CLEAN.replace(",", ";"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "padded": CLEAN.replace(",", " , ").replace("\n", "\u00a0\n"),
    "quoted": '"path", "label"\n"img/a.png", "café" \n"img/b c.png", "NA"\n',
    "empty rows and columns": CLEAN.replace("\n", ",,\n\n,,,\n"),
    "titles": "Images\nExported from photos.xlsx\n\n" + CLEAN,
    "no header": CLEAN.removeprefix("path,label\n"),
    "repeated header": CLEAN.replace("café\n", "café\n\ufeffpath,label\n"),
    "other headings": CLEAN.replace("path,label", "File Name,Class_Name"),
    "backslashes": CLEAN.replace("/", "\\"),
    "decomposed": CLEAN.replace("é", "e\u0301"),
    "pandas": ",label,path\n0,café,img/a.png\n1,NA,img/b c.png\n",
    "notes": 'path;label;note\nimg/a.png;café;"a, b\nc"\nimg/b c.png;NA;see x.png, y.png\n',
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_a_csv_as_people_save_it_reads_like_a_clean_one(content, caplog):
    assert labelled(from_csv(content)) == ROWS
    assert caplog.text == ""


@settings(max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.text("a1,;|\t\"'#. 猫é", min_size=1).map("<{}>".format), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_label_survives_any_dialect(labels, delimiter, quoting):
    text = io.StringIO()
    rows = [("path", "label"), *(("img/a.png", label) for label in labels)]
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(rows)
    assert [sample.label for sample in from_csv(text.getvalue())] == labels


def test_a_label_that_sounds_like_a_heading_is_a_label():
    samples = from_csv("img/a.png,photo\nb.png,image\nc.png,file\n")
    assert [sample.label for sample in samples] == ["photo", "image", "file"]


def test_splits_blank_cells_and_odd_paths():
    photo = Path("set/img/a.png").resolve()
    samples = from_csv(f"split,path,label\nTrain,{photo},a\nvalidation,~b.png,\n,c.png,007\n")
    assert labelled(samples) == [(str(photo), "a"), ("set/~b.png", None), ("set/c.png", "007")]
    assert [sample.split for sample in samples] == ["train", "val", None]


@pytest.mark.parametrize(
    ("content", "label", "warning"),
    [
        ("path\nimg/a.png", None, None),
        ("img/a.png", None, None),
        (",path\n0,img/a.png", None, None),
        ("id,path\n0,img/a.png", None, "no column named 'label'. Not used: ['id']"),
        ("path,kind,day\nimg/a.png,rose,1", None, "Not used: ['kind', 'day']"),
        ("path,kind\nimg/a.png,rose", "rose", "Taking the column 'kind'"),
    ],
)
def test_without_a_label_column_nothing_is_guessed_silently(content, label, warning, caplog):
    assert labelled(from_csv(content)) == [("set/img/a.png", label)]
    assert warning in caplog.text if warning else caplog.text == ""


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), 'Save it as "CSV UTF-8"'),
        ("", "holds no images"),
        ("path,label\n", "holds no images"),
        ("id,score\n1,2\n", "no column of image files"),
        ("path,label,Label\nimg/a.png,a,b\n", "several columns named 'label'"),
        (CLEAN + "c.png,big, red\n", "line 4: 3 cells under 2 headings"),
        (CLEAN + ",cat\n", "line 4: no path"),
        ('path,label,note\nimg/a.png,a,"oh\nb.png,b,\n', "line 2: .* Check the quotes"),
        ("img/a.png,a\npath,label\nimg/a.png,b\n", "line 1: an image above the headings"),
        ("path,split\nimg/a.png,fold1\n", "line 2: the split must be .* not 'fold1'"),
        ("path,label\na.png,cat\n", "None of the files .* the first is set/a.png"),
    ],
)
def test_an_unclear_csv_gives_the_cause(content, message):
    with pytest.raises(GuardError, match=message):
        from_csv(content)


@pytest.mark.parametrize("column", ["label", "species"])
def test_hugging_face_parquet(column):
    images = [{"bytes": b"one", "path": "1.jpg"}, {"bytes": None, "path": "img/a.png"}, None]
    features = {column: {"names": ["dog", "cat"], "_type": "ClassLabel"}, "boxes": [{}]}
    samples = from_parquet(features=features, image=images, **{column: [1, 0, -1]})
    assert [sample.read() for sample in samples] == [b"one", Path("set/img/a.png"), b""]
    assert [sample.label for sample in samples] == ["cat", "dog", None]
    assert samples[1].name == "set/rows.parquet[1]"


def test_plain_parquet_keeps_images_with_their_labels():
    samples = from_parquet(img=[b"x" * n for n in range(70)], Label=[*range(69), float("nan")])
    assert [len(sample.read()) for sample in samples] == list(range(70))
    assert [sample.label for sample in samples] == [*map(str, range(69)), None]


@pytest.mark.parametrize(
    ("name", "columns", "split"),
    [
        ("validation-00000-of-00001.parquet", {}, "val"),
        ("test/0000.parquet", {}, "test"),
        ("contest.parquet", {}, None),
        ("train.parquet", {"split": ["test"]}, "test"),
    ],
)
def test_parquet_splits(name, columns, split):
    assert from_parquet(name, image=[b"x"], **columns)[0].split == split


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"pixels": [b"x"]}, r"no column named 'image', only \['pixels'\]"),
        ({"image": [[1, 2]]}, "expected a path or an image file's bytes"),
        ({"image": [b"x"], "labels": [[0, 1]]}, "expected one label"),
        ({"image": [b"x"], "label": [1], "features": {"label": {"names": ["a"]}}}, "label 1, but"),
    ],
)
def test_unclear_parquet_gives_the_cause(columns, message):
    with pytest.raises(GuardError, match=message):
        from_parquet(**columns)


def test_a_git_lfs_pointer_is_no_parquet():
    Path("a.parquet").write_text("version 1\noid sha256:0\n")
    with pytest.raises(GuardError, match="not a readable Parquet file"):
        read_dataset("a.parquet")


def test_shards_cost_neither_memory_nor_open_files():
    Path("shards").mkdir()
    for shard in range(30):
        images = [bytes([shard]) * 50_000] * 10
        pq.write_table(pa.table({"image": images}), f"shards/{shard:02}.parquet")
    read_dataset("shards/00.parquet")  # Imports are not what is measured.
    open_files = psutil.Process().num_fds()
    tracemalloc.start()
    samples = read_dataset("shards")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5_000_000
    assert psutil.Process().num_fds() <= open_files + 1
    assert [sample.read()[0] for sample in samples] == [n // 10 for n in range(300)]
