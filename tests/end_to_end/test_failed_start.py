"""A server that cannot work says why in one line and exits with 1."""

import os
import socket
import subprocess
import sys

import pytest

from ood_guard.bundle import Bundle
from ood_guard.runtime import has_gpu
from support import free_port


def failure(model, *options, **env):
    ports = ["--port", free_port(), "--metrics-port", free_port(), "--workers", 1]
    command = [sys.executable, "-m", "ood_guard", "serve", *map(str, [model, *ports, *options])]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    return line


@pytest.mark.parametrize("option", ["--port", "--metrics-port"])
def test_a_busy_port(digits_model, option):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        message = failure(digits_model, option, port)
    assert f"Port {port} is in use" in message
    assert message.endswith(f"another {option}.")


def test_no_java(digits_model, tmp_path):
    assert "Install Java 17" in failure(digits_model, PATH=str(tmp_path), JAVA_HOME="")


def test_a_jvm_that_does_not_start(digits_model):
    assert "JVM exited with status 1" in failure(digits_model, JAVA_TOOL_OPTIONS="-XX:+Nonsense")


def test_a_cut_archive(digits_model, tmp_path):
    (cut := tmp_path / "cut.mar").write_bytes(digits_model.read_bytes()[:-1000])
    assert "cut.mar is damaged" in failure(cut)


def test_a_model_that_does_not_fit_this_hardware(digits_model, tmp_path):
    bundle = Bundle.open(digits_model)
    variants = [
        variant.model_copy(update={"probe_energies": [e + 50 for e in variant.probe_energies]})
        for variant in bundle.manifest.variants
    ]
    manifest = bundle.manifest.model_copy(update={"variants": variants})
    Bundle.create(manifest, bundle.files()).write(tmp_path / "other")
    message = failure(tmp_path / "other")
    assert f"{tmp_path / 'other'} cannot be loaded. It has no variant that fits" in message


def test_a_worker_that_cannot_import_its_libraries(digits_model, tmp_path):
    (tmp_path / "onnxruntime.py").write_text("raise ImportError('libonnxruntime is missing')")
    assert "libonnxruntime is missing" in failure(digits_model, PYTHONPATH=str(tmp_path))


@pytest.mark.skipif(has_gpu(), reason="This machine has a GPU.")
def test_cuda_without_a_gpu(digits_model):
    assert "no NVIDIA GPU is visible" in failure(digits_model, "--device", "cuda")
