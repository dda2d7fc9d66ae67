"""A model change on two replicas, behind the nginx configuration that the manual shows."""

import json
import re
import shutil
import ssl
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPSConnection
from pathlib import Path

import numpy as np
import pytest

from ood_guard.bundle import Bundle
from support import free_port, png, serving, wait_until

MANUAL = Path(__file__).parents[2] / "docs" / "deployment.md"

pytestmark = pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not installed.")


@contextmanager
def gateway(folder, replica_ports):
    """Yields a function that opens a verified TLS connection."""
    port, certificate = free_port(), folder / "guard.crt"
    openssl = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=guard"]
    files = ["-keyout", folder / "guard.key", "-out", certificate]
    subprocess.run([*openssl, *files, "-addext", "subjectAltName=IP:127.0.0.1"], check=True)
    site = re.search(r"```nginx\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    local = {":8080": f":{replica_ports[0]}", ":8090": f":{replica_ports[1]}"}
    local |= {"listen 443": f"listen 127.0.0.1:{port}", "/etc/nginx/tls": str(folder)}
    site = re.sub("|".join(local), lambda match: local[match[0]], site)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    main = "daemon off; master_process off; pid pid; events {}"
    (folder / "nginx.conf").write_text(f"{main} http {{ access_log off; {paths} {site} }}")
    process = subprocess.Popen(["nginx", "-p", folder, "-e", "errors.log", "-c", "nginx.conf"])
    context = ssl.create_default_context(cafile=certificate)
    try:
        wait_until((folder / "pid").exists)
        yield lambda: HTTPSConnection("127.0.0.1", port, timeout=60, context=context)
    finally:
        process.terminate()
        process.wait()


def test_a_model_change_loses_no_request(digits_model, digits_data, tmp_path):
    old = Bundle.open(digits_model)
    new = Bundle.create(old.manifest.model_copy(update={"network": "retrained"}), old.files())
    new.write(tmp_path / "new")
    image = png(np.load(digits_data.valid)["images"][0])
    answers, done = [], threading.Event()

    def client(connect, body):
        with closing(connect()) as connection:
            for _ in range(20_000):
                connection.request("POST", "/predictions/guard", body)
                response = connection.getresponse()
                answers.append((response.status, json.load(response).get("version")))
                if done.wait(0.005):
                    return

    with ExitStack() as stack:

        def replica(model, port=None):
            return stack.enter_context(serving(model, "--workers", 1, "--grace", 0, port=port))

        replicas = [replica(digits_model), replica(digits_model)]
        connect = stack.enter_context(gateway(tmp_path, [server.port for server in replicas]))
        pool = stack.enter_context(ThreadPoolExecutor(4))
        stack.callback(done.set)
        clients = [pool.submit(client, connect, body) for body in (image, image, image, b"junk")]
        wait_until(lambda: len(answers) > 100)
        for server in replicas:
            server.process.terminate()
            assert server.process.wait(30) == 0
            replica(tmp_path / "new", server.port)
        changed = len(answers)
        wait_until(lambda: len(answers) > changed + 100)
        done.set()
        for finished in clients:
            finished.result()

    print(Counter(answers))
    assert set(answers[changed:]) == {(200, new.manifest.version), (400, None)}
    assert set(answers) == {(200, old.manifest.version), (200, new.manifest.version), (400, None)}
