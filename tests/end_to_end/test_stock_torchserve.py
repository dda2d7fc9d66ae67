"""The archive on TorchServe as its makers ship it, with nothing but the archive's requirements."""

import base64
import json
import os
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ood_guard import Guard
from support import free_port, png, post, post_files, status_of, wait_until


@pytest.fixture(scope="module")
def url(digits_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    with zipfile.ZipFile(digits_model) as archive:
        requirements = archive.extract("requirements.txt", folder)
    programs = folder / "venv" / "bin"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", programs.parent], check=True)
    pip = [sys.executable, "-m", "pip", "--python", programs / "python", "install", "--quiet"]
    subprocess.run([*pip, "--no-compile", "torchserve==0.12.0", "-r", requirements], check=True)

    address = f"http://127.0.0.1:{free_port()}"
    batching = {"batchSize": 8, "maxBatchDelay": 50}
    settings = {
        "inference_address": address,
        "management_address": f"http://127.0.0.1:{free_port()}",
        "metrics_address": f"http://127.0.0.1:{free_port()}",
        "grpc_inference_port": 0,
        "grpc_management_port": 0,
        "default_workers_per_model": 1,
        "models": json.dumps({"guard": {Guard.load(digits_model).manifest.version: batching}}),
    }
    (folder / "config.properties").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
    command = [programs / "torchserve", "--start", "--foreground", "--ncs", "--disable-token-auth"]
    command += ["--model-store", digits_model.parent, "--models", digits_model.name]
    env = {"PATH": os.environ["PATH"], "TEMP": str(folder), "TMPDIR": str(folder)}
    env["OOD_GUARD_ON_OOD"] = "reject"
    process = subprocess.Popen(command, cwd=folder, env=env, start_new_session=True)
    try:
        wait_until(lambda: status_of(f"{address}/ping") == 200, 60)
        yield f"{address}/predictions/guard"
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_a_batch_with_a_foreign_and_a_bad_image(url, digits_model, digits_data):
    guard = Guard.load(digits_model, "cpu")
    valid = [png(i) for i in np.load(digits_data.valid)["images"][:9] if not guard.predict(i).ood]
    foreign = next(png(i) for i in np.load(digits_data.foreign)["images"] if guard.predict(i).ood)

    with ThreadPoolExecutor(8) as pool:
        bad, rejected, *good = pool.map(lambda body: post(url, body), [b"junk", foreign, *valid])

    assert (bad.status, rejected.status) == (400, 422)
    expected = [pytest.approx(guard.predict(image).to_dict(), abs=1e-4) for image in valid]
    assert [reply.json() for reply in good] == expected

    instances = json.dumps({"instances": [{"b64": base64.b64encode(valid[0]).decode()}]})
    reply = post(url, instances, {"Content-Type": "application/json"})
    assert reply.json() == {"predictions": expected[:1]}
    assert post(url, b"hello", {"Content-Type": "text/plain"}).status == 400
    assert post_files(url, [("data", image) for image in valid]).status == 400
