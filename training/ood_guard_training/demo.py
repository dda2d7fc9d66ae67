"""The whole path in a minute, with no download: train, serve, ask, count."""

import json
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from ood_guard.console import out
from ood_guard.images import decode
from ood_guard.renditions import encode
from ood_guard.server.launch import find_java
from ood_guard.server.local import running
from ood_guard.threshold import Guarantee
from ood_guard_monitoring.metrics import PREDICTIONS
from ood_guard_training.job import Sources, plan
from ood_guard_training.run import run_training

_NEXT_STEPS = """
To do the same with your own photos, put each class in a folder (photos/cats, photos/dogs), and:

  . .venv/bin/activate
  mlflow run training/ -P data=photos
  ood-guard serve model_store/guard.mar
  curl -T photo.jpg http://127.0.0.1:8080/predictions/guard"""


def run_demo(archive: Path) -> None:
    find_java()
    out.print("1. Training on scikit-learn's digits", style="bold")
    job = plan(Sources(), None, {}, Guarantee())
    run_training(job, Sources(), archive)
    digit = next(sample for sample in job.valid if sample.split == "test")
    images = {f"A {digit.label} that it has not seen": digit, "A photo": job.foreign["photos"][-40]}

    out.print("2. Starting TorchServe", style="bold")
    direct = build_opener(ProxyHandler({}))
    with running(archive) as server:
        for title, sample in images.items():
            body = encode(decode(sample.read()), "PNG", 100)
            with direct.open(Request(server.url, body, {"Content-Type": "image/png"})) as response:
                verdict = json.load(response, parse_float=lambda text: round(float(text), 3))
            out.print(f"\n{title}:\n{json.dumps(verdict)}")

        out.print("\n3. What Prometheus reads", style="bold")
        with direct.open(server.metrics_url) as response:
            lines = response.read().decode().splitlines()
        out.print("\n".join(line for line in lines if line.startswith(PREDICTIONS)))
    out.print(_NEXT_STEPS)
