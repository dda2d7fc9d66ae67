import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_digits

from ood_guard import Guard, GuardError
from ood_guard.archive import write_archive
from ood_guard.bundle import Bundle, _version

STORED = Path(__file__).parent / "stored_models"


@pytest.mark.parametrize("folder", sorted(STORED.glob("format-*")), ids=lambda path: path.name)
def test_a_model_of_each_released_format_still_gives_its_verdicts(folder):
    expected = json.loads((folder / "verdicts.json").read_text())
    images = (load_digits().images[: len(expected)] * 255 / 16).round().astype(np.uint8)
    for verdict, stored in zip(Guard.load(folder).predict_many(images), expected, strict=True):
        assert verdict.to_dict() == pytest.approx(stored, abs=0.01)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    file = tmp_path_factory.mktemp("archive") / "guard.mar"
    write_archive(Bundle.open(STORED / "format-1"), file)
    return file


@settings(max_examples=40)
@given(st.floats(0, 0.999), st.booleans())
def test_a_damaged_archive_is_refused_or_unharmed_where_it_counts(archive, place, cut):
    content = bytearray(archive.read_bytes())
    at = int(place * len(content))
    content[at:] = b"" if cut else bytes([content[at] ^ 0xFF]) + content[at + 1 :]
    (damaged := archive.with_name("damaged.mar")).write_bytes(content)
    try:
        bundle = Bundle.open(damaged)
        found = bundle.manifest, bundle.files()
    except GuardError as error:
        assert "damaged" in str(error)
    else:
        assert found == (Bundle.open(archive).manifest, Bundle.open(archive).files())


@pytest.mark.parametrize(
    ("change", "message"),
    [({"classes": list("jihgfedcba")}, "was changed"), ({"format_version": 99}, "Upgrade")],
)
def test_a_changed_or_newer_manifest_is_refused(change, message, tmp_path):
    file = shutil.copytree(STORED / "format-1", tmp_path / "model") / "manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(GuardError, match=message):
        Bundle.open(file.parent)


def test_loading_runs_none_of_the_archives_code(archive, tmp_path):
    with zipfile.ZipFile(archive) as source, zipfile.ZipFile(tmp_path / "m.mar", "w") as copy:
        for name in source.namelist():
            copy.writestr(name, "raise SystemExit" if name.endswith(".py") else source.read(name))
    assert Guard.load(tmp_path / "m.mar").manifest == Bundle.open(archive).manifest


def test_writing_under_the_same_name_keeps_the_earlier_model(digits_model, archive, tmp_path):
    target = Path(shutil.copy(archive, tmp_path))
    kept = write_archive(Bundle.open(digits_model), target)
    assert kept.read_bytes() == archive.read_bytes()
    assert Bundle.open(target).manifest == Bundle.open(digits_model).manifest
    assert sorted(path.name for path in tmp_path.iterdir()) == ["guard.mar", "previous"]


def test_a_manifest_without_an_optional_key_survives_being_written_again(tmp_path):
    file = shutil.copytree(STORED / "format-1", tmp_path / "old") / "manifest.json"
    fields = json.loads(file.read_text())
    del fields["run_id"], fields["variants"][0]["probe_features"]
    file.write_text(json.dumps(fields | {"version": _version(fields)}))
    Bundle.open(tmp_path / "old").write(tmp_path / "new")
    assert Bundle.open(tmp_path / "new").manifest == Bundle.open(tmp_path / "old").manifest


def test_a_path_that_cannot_be_followed_is_not_called_missing(tmp_path):
    (tmp_path / "loop.mar").symlink_to("loop.mar")
    with pytest.raises(OSError, match="symbolic links"):
        Bundle.open(tmp_path / "loop.mar")
