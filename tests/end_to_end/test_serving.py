"""The endpoint, on the real TorchServe."""

import base64
import io
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from PIL import Image

from ood_guard import Guard
from support import get, jvm_of, metric, png, post, post_files, request, serving, wait_until

PREDICTIONS = "ood_guard_predictions_total"
FAILED = "ood_guard_failed_requests_total"
KEY = {"Authorization": "Bearer open-sesame"}


@pytest.fixture(scope="module")
def guard(digits_model):
    return Guard.load(digits_model, "cpu")


@pytest.fixture(scope="module")
def valid(digits_data):
    return [png(image) for image in np.load(digits_data.valid)["images"]]


@pytest.fixture(scope="module")
def foreign(digits_data):
    return [png(image) for image in np.load(digits_data.foreign)["images"]]


@pytest.fixture(scope="module")
def server(digits_model):
    with serving(digits_model, "--workers", 2, "--device", "cpu") as server:
        yield server


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    return tmp_path_factory.mktemp("flagged")


@pytest.fixture(scope="module")
def strict(digits_model, kept):
    """A second server on the same machine, set up by variables, among others' settings."""
    env = {
        "OOD_GUARD_ON_OOD": "reject",
        "OOD_GUARD_API_KEY": "open-sesame",
        "OOD_GUARD_KEEP_FLAGGED": str(kept),
        "OOD_GUARD_WORKERS": "1",
        "OOD_GUARD_ACCESS_LOG": "true",
        "TS_CONFIG_FILE": "/nowhere/config.properties",
        "PROMETHEUS_MULTIPROC_DIR": "/nowhere",
        "CUDA_VISIBLE_DEVICES": "GPU-00000000-0000-0000-0000-000000000000",
    }
    with serving(digits_model, env=env) as server:
        yield server


def test_before_any_request_the_series_exist_at_zero(strict, guard):
    assert get(strict.ready_url).json() == {
        "ready": True,
        "model": "guard",
        "version": guard.manifest.version,
    }
    assert metric(strict, "ood_guard_ready") == 1
    assert metric(strict, "ood_guard_threshold") == guard.variant.threshold
    for name in (PREDICTIONS, FAILED, "ood_guard_errors_total", "ood_guard_energy_count"):
        assert metric(strict, name) == 0, "the probes that made it ready were counted"


def test_verdicts_equal_the_librarys_and_are_counted_exactly(server, guard, valid, foreign):
    images = valid + foreign
    before = {verdict: metric(server, PREDICTIONS, verdict=verdict) for verdict in ("id", "ood")}
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda image: post(server.url, image), images))

    expected = [guard.predict(image).to_dict() for image in images]
    assert [reply.json() for reply in replies] == expected
    assert {(r.status, r.headers["Content-Type"]) for r in replies} == {(200, "application/json")}
    flagged = sum(verdict["ood"] for verdict in expected)
    assert 0 < flagged < len(images)
    assert metric(server, PREDICTIONS, verdict="ood") - before["ood"] == flagged
    assert metric(server, PREDICTIONS, verdict="id") - before["id"] == len(images) - flagged


def test_every_way_to_send_one_image(server, guard, valid):
    replies = [
        request("PUT", server.url, valid[0]),
        post(server.url, valid[0], {"Content-Type": "text/plain"}),
        post(f"{server.url}/{guard.manifest.version}", valid[0]),
        post_files(server.url, [("data", valid[0])]),
    ]
    assert [reply.json() for reply in replies] == [guard.predict(valid[0]).to_dict()] * 4


def test_several_images_each_get_a_result_or_an_error(server, guard, valid):
    images = [b"junk", *valid[:255]]
    instances = [{"b64": base64.b64encode(image).decode()} for image in images]
    kserve = f"http://127.0.0.1:{server.port}/v1/models/guard:predict"
    for reply in (
        post_files(server.url, [(f"file{i}", image) for i, image in enumerate(images)]),
        post(kserve, json.dumps({"instances": instances}), {"Content-Type": "application/json"}),
    ):
        error, *verdicts = reply.json()["predictions"]
        assert (reply.status, error["error"]["code"]) == (200, "not_an_image")
        assert verdicts == [guard.predict(image).to_dict() for image in images[1:]]


def test_bad_requests_get_a_code_and_no_verdict(server, foreign):
    huge = io.BytesIO()
    Image.new("1", (11_000, 11_000)).save(huge, "PNG")
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    judged, failed = metric(server, PREDICTIONS), metric(server, FAILED)
    replies = [
        (post(server.url, b""), 400, "bad_request"),
        (post(server.url, foreign[0][:500]), 400, "damaged_image"),
        (post(server.url, b"url=photo.jpg", form), 400, "bad_request"),
        (post_files(server.url, [("data", image) for image in foreign[:2]]), 400, "repeated_field"),
        (post_files(server.url, [(str(i), b"x") for i in range(257)]), 413, "too_many_images"),
        (post(server.url, huge.getvalue()), 413, "too_many_pixels"),
    ]
    for reply, status, code in replies:
        assert (reply.status, reply.json()["error"]["code"]) == (status, code)
    assert post(server.url + "-misspelt", foreign[0]).status == 404

    wait_until(lambda: metric(server, FAILED) == failed + 7)
    assert metric(server, FAILED, status="404") == 1
    assert metric(server, "ood_guard_errors_total", code="repeated_field") == 1
    assert metric(server, PREDICTIONS) == judged


def test_32_megabytes_pass_and_more_is_refused_unread(server, guard, valid):
    largest = valid[0].ljust(32 * 2**20, b"\0")
    assert post(server.url, largest).json() == guard.predict(valid[0]).to_dict()
    assert post(server.url, None, {"Content-Length": str(len(largest) + 1)}).status == 413


def test_only_inference_and_metrics_listen(server):
    jvm = jvm_of(server)
    listening = {
        (connection.laddr.ip.removeprefix("::ffff:"), connection.laddr.port)
        for process in (jvm.parent(), jvm, *jvm.children())
        for connection in process.net_connections("inet")
        if connection.status == psutil.CONN_LISTEN
    }
    assert listening == {("127.0.0.1", server.port), ("127.0.0.1", server.metrics_port)}
    assert post(f"http://127.0.0.1:{server.port}/models?url=model", b"").status == 404


@pytest.mark.parametrize("path", ["/models?url=model&model_name=x", "/workflows?url={}/x.war"])
def test_even_the_owner_cannot_register_anything(server, path):
    before = metric(server, FAILED)
    with socket.socket(socket.AF_UNIX) as management:
        management.connect(f"{jvm_of(server).cwd()}/management")
        management.sendall(f"POST {path.format(server.ready_url)} HTTP/1.1\r\n\r\n".encode())
        reply = management.makefile("rb").read()
    assert b"Requested method is not allowed" in reply or b"does not match any allowed" in reply
    wait_until(lambda: metric(server, FAILED) == before + 1)


@pytest.mark.parametrize("header", [None, "", "Bearer", "Bearer wrong", "Basic open-sesame"])
def test_without_the_key_there_is_no_verdict(strict, valid, header):
    reply = post(strict.url, valid[0], {} if header is None else {"Authorization": header})
    assert (reply.status, reply.json()["error"]["code"]) == (401, "unauthorized")
    assert reply.headers["WWW-Authenticate"] == "Bearer"


def test_reject_withholds_the_label_and_the_image_is_kept(strict, guard, valid, foreign, kept):
    inside = next(image for image in valid if not guard.predict(image).ood)
    outside = next(image for image in foreign if guard.predict(image).ood)

    assert post(strict.url, inside, {"authorization": "bearer open-sesame"}).status == 200
    reply = post(strict.url, outside, KEY)

    withheld = {"label": None, "class_index": None, "confidence": None}
    assert reply.status == 422
    assert reply.json() == pytest.approx(guard.predict(outside).to_dict() | withheld, abs=1e-4)
    assert [file.read_bytes() for file in wait_until(lambda: list(kept.glob("*.png")))] == [outside]


def test_the_log_has_requests_but_no_body_key_or_probe(strict):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    post(strict.url, b"private%zz=pixels", KEY | form)
    post(f"{strict.url}?last", b"private", KEY)
    wait_until(lambda: '"POST /predictions/guard?last HTTP/1.1" 400' in strict.log.read_text())
    assert not any(word in strict.log.read_text() for word in ("private", "sesame", "probe"))
