import json
import sys
from pathlib import Path

import numpy as np
import pytest

from commands import json_lines, ood_guard, run
from ood_guard import Guard
from ood_guard.cli import app
from ood_guard.cli import run as run_app
from support import png

STORED_MODEL = Path(__file__).parent / "stored_models" / "format-1"


@pytest.fixture
def cli(capsys):
    """Runs a command in this process. Gives its exit status, stdout and stderr."""

    def call(*arguments):
        with pytest.raises(SystemExit) as exit_:
            run_app(app, list(map(str, arguments)))
        return exit_.value.code, *capsys.readouterr()

    return call


def test_help_lists_every_command_without_importing_a_heavy_library():
    result = run(sys.executable, "-X", "importtime", "-m", "ood_guard", "--help")
    for command in ("train", "predict", "evaluate", "calibrate", "inspect", "serve", "demo"):
        assert command in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert not imported & {"numpy", "torch", "mlflow", "onnxruntime", "pydantic", "PIL"}


def test_importing_us_switches_telemetry_off():
    code = "import ood_guard_training, os, mlflow.telemetry as t; print(t.get_telemetry_client())"
    code += "; print(os.environ['ORT_DISABLE_TELEMETRY'], os.environ['MLFLOW_DISABLE_TELEMETRY'])"
    assert run("env", "-i", sys.executable, "-c", code).stdout.split() == ["None", "1", "true"]


def test_predict_gives_a_line_a_file_in_order_and_as_named(digits_model, digits_data, tmp_path):
    (tmp_path / "digit.png").write_bytes(png(np.load(digits_data.valid)["images"][0]))
    (tmp_path / "photo.png").write_bytes(png(np.load(digits_data.foreign)["images"][0]))
    (tmp_path / "text.png").write_text("no image")
    files = ["photo.png", "text.png", "missing.png", "./digit.png"]
    lines = json_lines(ood_guard("predict", digits_model, *files, "--json", cwd=tmp_path, status=1))
    assert [line.pop("file") for line in lines] == files
    photo, text, missing, digit = lines
    assert digit == Guard.load(digits_model).predict(tmp_path / "digit.png").to_dict()
    assert (digit["label"], digit["ood"], photo["ood"]) == ("2", False, True)
    assert (text["error"]["code"], missing["error"]["code"]) == ("not_an_image", "unreadable_file")


def test_no_file_name_stops_predict_from_judging_the_others(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("~draft.png").write_bytes(png(np.zeros((8, 8), np.uint8)))
    status, out, _ = cli("predict", STORED_MODEL, "~gone.png", "x" * 300, "~draft.png", "--json")
    gone, too_long, draft = map(json.loads, out.splitlines())
    assert status == 1
    assert gone["error"]["code"] == too_long["error"]["code"] == "unreadable_file"
    assert (draft["file"], "ood" in draft) == ("~draft.png", True)


def test_a_foreign_set_is_named_after_its_file_or_its_whole_folder(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blank = np.zeros((8, 8), np.uint8)
    np.savez("cars.npz", images=[blank])
    Path("camera.2").mkdir()
    Path("camera.2", "1.png").write_bytes(png(blank))
    sets = "--data", "cars.npz", "--ood", "cars.npz", "--ood", "camera.2"
    summary = json.loads(cli("evaluate", STORED_MODEL, *sets, "--json")[1])
    assert list(summary["ood"]) == ["cars", "camera.2"]


def test_a_file_name_stays_text_in_the_table(cli, digits_model, digits_data, tmp_path):
    (tmp_path / "[red]\x1b[2J:cat:.png").write_bytes(png(np.load(digits_data.valid)["images"][0]))
    status, out, _ = cli("predict", digits_model, tmp_path)
    assert status == 0
    assert "[red]\\x1b[2J:cat:.png" in out


def test_evaluate_finds_the_digits_guard_good(cli, digits_model, digits_data):
    sets = "--data", digits_data.valid, "--ood", digits_data.foreign
    summary = json.loads(cli("evaluate", digits_model, *sets, "--json")[1])
    assert summary["accuracy"] >= 0.96
    assert summary["id_accept_rate"] >= min(summary["renditions"].values()) >= 0.93
    assert summary["ood"]["foreign"]["ood_accept_rate"] <= 0.02
    assert summary["ood"]["foreign"]["auroc"] >= 0.995
    assert f"{summary['accuracy']:.1%}" in cli("evaluate", digits_model, *sets)[1]


def test_evaluate_says_how_many_images_were_trained_on(cli, digits_model, digits_data):
    _, out, err = cli("evaluate", digits_model, "--data", digits_data.train, "--json")
    unseen = Guard.load(digits_model).reference.images
    assert json.loads(out)["trained_on"] == 1438 - unseen
    assert "figures flatter it" in err


def test_calibrate_sets_the_rank_that_the_guarantee_asks_for(
    cli, digits_model, digits_data, tmp_path
):
    out = tmp_path / "strict.mar"
    options = "--tpr", 0.8, "--confidence", 0.5, "--out", out
    assert cli("calibrate", digits_model, "--data", digits_data.valid, *options)[0] == 0
    before, after = (json.loads(cli("inspect", m, "--json")[1]) for m in (digits_model, out))
    assert after["guarantee"] == {"tpr": 0.8, "confidence": 0.5}
    assert after["version"] != before["version"]
    assert after["checksums"] == before["checksums"]
    # Of 359 images, the median of Binomial(359, 0.8) is 287, so the 288th sets the threshold.
    assert max(after["variants"][0]["expected_rejection"].values()) == (360 - 288) / 360


def test_calibrate_leaves_out_the_images_that_were_trained_on(
    cli, digits_model, digits_data, tmp_path
):
    options = "--data", digits_data.train, "--out", tmp_path / "again.mar", "--json"
    _, out, err = cli("calibrate", digits_model, *options)
    assert "The model was trained on this image." in err
    assert json.loads(out)["threshold"] == pytest.approx(Guard.load(digits_model).variant.threshold)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --data nowhere", "nowhere does not exist"),
        ("train --data empty", "holds no images"),
        ("train --data one.npz", "only one class"),
        ("train --data few.npz", "69 is the least"),
        ("train --outliers nowhere", "nowhere does not exist"),
        ("train --ood cut.mar", "No image of one data set can be read. cut.mar"),
        ("train --recipe quik", "no recipe quik"),
        ("train --name ../up", "will not do in a URL"),
        ("train --out cut.mar", "Cannot write to cut.mar"),
        ("train --weights mine.pt", "--weights needs --backbone"),
        ("inspect nowhere.mar", "does not exist"),
        ("inspect ~no-such-user/guard.mar", "does not exist"),
        ("review ~no-such-user", "not a folder of flagged images"),
        ("inspect cut.mar", "is damaged"),
        ("predict cut.mar few.npz", "is damaged"),
    ],
)
def test_a_mistake_gets_one_line_with_the_cause(cli, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "cut.mar").write_bytes(b"PK\x03\x04 and no more")
    np.savez("one.npz", images=np.zeros((99, 8, 8), np.uint8), labels=[1] * 99)
    np.savez("few.npz", images=np.zeros((20, 8, 8), np.uint8), labels=[0, 1] * 10)
    status, out, err = cli(*arguments.split())
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert not (tmp_path / "mlflow.db").exists()
