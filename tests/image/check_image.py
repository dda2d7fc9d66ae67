"""Builds the CPU image and serves from it, with buildah and no container engine or registry.

Run as root, with Debian's buildah and mmdebstrap: `pytest tests/image/check_image.py`. The file's
name keeps it out of the ordinary test run.
"""

import json
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest

from ood_guard import Guard
from support import free_port, get, png, post, status_of, wait_until

ROOT = Path(__file__).parents[2]
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


class Buildah:
    def __init__(self, folder):
        storage = ["--root", folder / "root", "--runroot", folder / "run"]
        self.command = ["buildah", "--storage-driver", "vfs", *storage]

    def __call__(self, *arguments):
        done = subprocess.run([*self.command, *arguments], check=True, stdout=subprocess.PIPE)
        return done.stdout.decode().strip()

    def run(self, *options):
        return [*self.command, "run", "--isolation", "chroot", *options]


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    """A store with the container `guard`, built on a Debian with Python that is made here."""
    folder = tmp_path_factory.mktemp("image")
    buildah, system = Buildah(folder), folder / "debian.tar"
    slim = ["--variant=minbase", "--dpkgopt=path-exclude=/usr/share/doc/*"]
    subprocess.run(["mmdebstrap", "--quiet", *slim, "bookworm", system], check=True)
    python = "python=" + (ROOT / ".python-version").read_text().strip()
    prefix = "--prefix", folder / "python", "--relocate-prefix", "/usr/local"
    subprocess.run(
        ["micromamba", "create", "-qy", "-c", "conda-forge", *prefix, python], check=True
    )
    base = buildah("from", "scratch")
    buildah("add", base, system, "/")
    buildah("copy", base, folder / "python", "/usr/local")
    buildah("copy", base, CERTIFICATES, "/opt/host.crt")  # pip trusts whom this machine trusts.
    path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    buildah("config", "--env", "PIP_CERT=/opt/host.crt", "--env", path, base)
    buildah("commit", "--rm", base, "debian-base")
    options = ["--isolation", "chroot", "--pull-never", "--format", "docker", "--tag", "ood-guard"]
    buildah("bud", *options, "--build-arg", "BASE_IMAGE=localhost/debian-base", ROOT)
    buildah("from", "--pull-never", "--name", "guard", "localhost/ood-guard")
    yield buildah
    buildah("rm", "--all")
    buildah("rmi", "--all", "--force")


def test_the_image_is_small_and_has_no_torch(buildah):
    root = Path(buildah("mount", "guard"))
    size = int(subprocess.check_output(["du", "-sb", root]).split()[0])
    print(f"The image holds {size / 1e6:.0f} MB.")
    assert size < 1e9
    packages = {path.name for path in root.glob("opt/ood-guard/lib/*/site-packages/*")}
    assert "onnxruntime" in packages
    assert not packages & {"torch", "mlflow", "nvidia"}


def test_the_image_serves_a_mounted_model_and_stops_cleanly(
    buildah, digits_model, digits_data, tmp_path
):
    config = json.loads(buildah("inspect", "--type", "image", "ood-guard"))["Docker"]["config"]
    port, metrics_port = free_port(), free_port()
    # The container shares this machine's network, so it is kept to loopback and free ports.
    settings = {"HOST": "127.0.0.1", "PORT": port, "METRICS_PORT": metrics_port}
    variables = [f"--env=OOD_GUARD_{name}={value}" for name, value in settings.items()]
    tmp_path.chmod(0o1777)
    mounts = ["-v", f"{digits_model.parent}:/model_store:ro", "-v", f"{tmp_path}:/tmp:noexec"]
    health_check = buildah.run(*variables, "guard", *config["Healthcheck"]["Test"][1:])
    assert subprocess.run(health_check, capture_output=True).returncode != 0

    container = subprocess.Popen(buildah.run(*variables, *mounts, "guard", *config["Entrypoint"]))
    try:
        wait_until(lambda: status_of(f"http://127.0.0.1:{metrics_port}/ready") == 200, 60)
        assert subprocess.run(health_check).returncode == 0
        image = png(np.load(digits_data.valid)["images"][0])
        reply = post(f"http://127.0.0.1:{port}/predictions/guard", image).json()
        assert reply == pytest.approx(Guard.load(digits_model).predict(image).to_dict(), abs=1e-4)
        assert (
            b"ood_guard_predictions_total" in get(f"http://127.0.0.1:{metrics_port}/metrics").body
        )
        processes = psutil.Process(container.pid).children(recursive=True)
        [server] = [process for process in processes if process.name() == "ood-guard"]
        assert server.uids().real == 10001
        server.terminate()
        assert container.wait(30) == 0
        assert not list(tmp_path.iterdir())
    finally:
        container.terminate()
