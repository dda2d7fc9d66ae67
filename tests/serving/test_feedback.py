"""`traffic`, `serve --keep-flagged` and `review` together, with a real model and server."""

import re
import subprocess
import sys

from ood_guard import Guard
from ood_guard.datasets import read_dataset
from ood_guard.flagged import entries
from support import metric, serving, wait_until


def test_traffic_is_flagged_kept_and_reviewed(digits_model, digits_data, tmp_path, monkeypatch):
    def command(*arguments):
        line = [sys.executable, "-m", "ood_guard", *arguments]
        return subprocess.run(
            line, cwd=tmp_path, check=True, stdout=subprocess.PIPE
        ).stdout.decode()

    monkeypatch.setenv("OOD_GUARD_API_KEY", "sesame")
    options = ["--keep-flagged", tmp_path / "kept", "--keep-limit", 10, "--on-ood", "reject"]
    with serving(digits_model, *options, env={"OOD_GUARD_API_KEY": "sesame"}) as server:
        printed = command(
            *("traffic", "--url", server.url, "--rate", "40", "--share", "1"),
            *("--valid", digits_data.valid, "--foreign", digits_data.foreign),
            *("--valid-seconds", "0", "--mixed-seconds", "2"),
        )
        flagged = sum(map(int, re.findall(r"(\d+) of \d+", printed.splitlines()[-1])))
        assert flagged == metric(server, "ood_guard_predictions_total", verdict="ood")
        kept = min(flagged, 10)  # A busy machine gets fewer requests through.
        wait_until(lambda: len(entries(tmp_path / "kept")) == kept)

    confirmed = re.search(r"--known-foreign (\S+)", command("review", "kept"))[1]
    guard = Guard.load(digits_model)
    verdicts = [guard.predict(sample.read()) for sample in read_dataset(tmp_path / confirmed)]
    assert [verdict.ood for verdict in verdicts] == [True] * kept
    assert (tmp_path / "review.html").read_text("utf-8").count("<img") == kept
