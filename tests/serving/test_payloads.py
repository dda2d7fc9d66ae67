import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ood_guard.errors import ImageError
from ood_guard.payloads import Payload, read_payload

IMAGE = bytes(range(256))
B64 = base64.b64encode(IMAGE).decode()


def kserve(*instances):
    return {"body": bytearray(json.dumps({"instances": instances}).encode())}


def test_one_body_or_field_is_one_image():
    assert read_payload({"body": bytearray(IMAGE)}) == Payload([IMAGE], several=False)
    assert read_payload({"photo": IMAGE, "model_name": b"guard"}) == Payload([IMAGE], several=False)


def test_fields_keep_their_order():
    assert read_payload({"z": b"1", "a": b"2"}) == Payload([b"1", b"2"], several=True)


@pytest.mark.parametrize(
    "instance",
    [
        {"b64": B64},
        {"b64": base64.encodebytes(IMAGE).decode()},
        {"data": B64},
        {"image_bytes": {"b64": B64}},
        B64,
    ],
)
def test_a_kserve_instance_gives_a_list_even_alone(instance):
    assert read_payload(kserve(instance)) == Payload([IMAGE], several=True)


def test_json_that_a_stock_torchserve_has_parsed():
    assert read_payload({"body": {"instances": [{"b64": B64}]}}).images == [IMAGE]


@pytest.mark.parametrize("bad", [{"b64": "not base64!"}, {"b64": "é"}, {"b64": 7}, {}, None, [1]])
def test_a_bad_instance_is_its_own_error(bad):
    error, image = read_payload(kserve(bad, {"b64": B64})).images
    assert (error.code, image) == ("bad_request", IMAGE)


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({}, "bad_request"),
        ({"body": bytearray()}, "bad_request"),
        (kserve(), "bad_request"),
        ({"body": b'{"instances": '}, "bad_request"),
        ({"body": b'{"instances": "abc"}'}, "bad_request"),
        ({"body": b"[" * 100_000}, "bad_request"),
        ({"body": b"[" + b"[]," * 100_000 + b"[]]"}, "too_many_images"),
        (kserve(*[B64] * 257), "too_many_images"),
        ({str(i): IMAGE for i in range(257)}, "too_many_images"),
    ],
)
def test_a_faulty_request_is_refused_whole(fields, code):
    with pytest.raises(ImageError) as raised:
        read_payload(fields)
    assert raised.value.code == code


def test_the_limit_itself_is_allowed():
    assert read_payload(kserve(*[{"b64": B64}] * 256)).images == [IMAGE] * 256


@given(
    st.recursive(
        st.none() | st.integers() | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["b64", "data"]), inner),
    )
)
def test_any_instance_gives_an_image_or_an_error(instance):
    [image] = read_payload(kserve(instance)).images
    assert isinstance(image, bytes | ImageError)
