"""Backbones from a mirror of the model hub, which here is a server on loopback."""

import hashlib
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import safetensors.torch
import timm

from commands import ood_guard, run
from support import in_background

NAME = "test_resnet.r160_in1k"


@pytest.fixture
def mirror():
    """Its address. It has one model, whose last layer has a bias of 7."""
    model = timm.create_model(NAME)
    model.get_classifier().bias.data.fill_(7)
    weights = safetensors.torch.save(model.state_dict())

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            found = self.path == f"/timm/{NAME}/resolve/main/model.safetensors"
            self.send_response(200 if found else 404)
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", hashlib.sha256(weights).hexdigest())
            self.send_header("Content-Length", str(len(weights)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(weights)

    with in_background(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as server:
        yield f"http://127.0.0.1:{server.server_port}"


def test_a_backbone_arrives_under_timeouts_that_mean_never(mirror, tmp_path):
    env = {"HF_ENDPOINT": mirror, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    env |= dict.fromkeys(["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"], "1500000000")
    program = (
        "from ood_guard_training.backbone import from_hub;"
        f"print(from_hub({NAME!r}).get_classifier().bias.mean().item())"
    )
    assert run(sys.executable, "-c", program, env=env).stdout == "7.0\n"


def test_a_backbone_that_cannot_be_downloaded_is_a_short_error(tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    result = ood_guard("train", "--backbone", "resnet18", cwd=tmp_path, env=offline, status=1)
    assert result.stderr.startswith("Error: Cannot download the backbone resnet18")
