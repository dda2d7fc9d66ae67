"""The feedback loop on real photos: does training against flagged images stop others of their kind?

    python benchmarks/feedback.py PHOTOS CLASS

PHOTOS holds train/, test/ and outliers/. CLASS is kept from training and plays the foreign kind:
its training photos are the traffic, and its test photos the fresh ones.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from ood_guard.server.local import running


def main(photos: Path, foreign: str, work: Path) -> None:
    def ood_guard(*arguments: object) -> str:
        command = [sys.executable, "-m", "ood_guard", *map(str, arguments)]
        return subprocess.check_output(command, cwd=work, text=True)

    for split in ("train", "test"):
        (work / split).mkdir()
        for folder in (photos / split).iterdir():
            if folder.name != foreign:
                (work / split / folder.name).symlink_to(folder)
    training = "train", "--data", "train", "--outliers", photos / "outliers"
    measuring = "--data", "test", "--ood", photos / "test" / foreign

    ood_guard(*training)
    direct = build_opener(ProxyHandler({}))
    with running(work / "model_store/guard.mar", "--keep-flagged", work / "flagged") as server:
        for file in sorted((photos / "train" / foreign).iterdir()):
            direct.open(Request(server.url, file.read_bytes(), {"Content-Type": "image/*"})).close()
    ood_guard("review", "flagged")
    [groups] = work.glob("review-*")
    print(f"{len(list(groups.glob('*/*')))} images were flagged and kept.")
    ood_guard(*training, "--known-foreign", groups)

    for version in (1, 2):
        result = json.loads(ood_guard("evaluate", f"models:/guard/{version}", *measuring, "--json"))
        print(
            f"Version {version}: accuracy {result['accuracy']:.1%}, "
            f"valid accepted {result['id_accept_rate']:.1%}, "
            f"fresh {foreign} accepted {result['ood'][foreign]['ood_accept_rate']:.1%}"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]).resolve(), sys.argv[2], Path(scratch))
