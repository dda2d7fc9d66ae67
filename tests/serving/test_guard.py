from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from ood_guard import Guard, GuardError, ImageError
from ood_guard.bundle import Bundle
from ood_guard.runtime import GPU_BATCH, has_gpu
from support import png


@pytest.fixture(scope="module")
def guard(digits_model):
    return Guard.load(digits_model)


@pytest.fixture(scope="module")
def digits(digits_data):
    return np.load(digits_data.valid)["images"]


def test_a_path_bytes_a_picture_and_an_array_get_one_verdict(guard, digits, tmp_path):
    (file := tmp_path / "digit.png").write_bytes(png(digits[0]))
    sources = [file, str(file), file.read_bytes(), Image.fromarray(digits[0]), digits[0]]
    assert len({guard.predict(source) for source in sources}) == 1


def test_a_verdict_does_not_depend_on_its_company(guard, digits):
    alone = [guard.predict(digit) for digit in digits[:80]]
    first, bad, *rest = guard.predict_many([digits[0], b"no image", *digits[1:80]])
    assert [first, *rest] == alone
    assert isinstance(bad, ImageError)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(guard.predict, digits[:80])) == alone


def test_equal_images_in_a_batch_each_get_their_result(guard, digits):
    batch = [guard.pixels(digits[index]) for index in (0, 1, 0, 2, 1)]
    alone = [guard.runtime.run(pixels)["energy"].item() for pixels in batch]
    assert guard.runtime.run(np.concatenate(batch))["energy"].tolist() == alone


def test_a_gpus_batches_are_parted_again_item_by_item(digits_model, digits):
    guard = Guard.load(digits_model, "cpu")
    items = [b"no image"] * GPU_BATCH + [digits[0], b"no image", *digits[1:80]]

    def energies():
        results = guard.runtime.map(lambda item: np.repeat(guard.pixels(item), 2, axis=0), items)
        return [None if isinstance(each, ImageError) else list(each["energy"]) for each in results]

    expected = [each and pytest.approx(each, abs=1e-4) for each in energies()]
    guard.runtime.device = "cuda"  # The CPU's session then gets whole batches, as a GPU's would.
    assert energies() == expected


def test_the_fields_of_a_verdict_follow_from_the_logits(guard, digits):
    [logits] = guard.runtime.run(guard.pixels(digits[0]))["logits"].astype(float)
    verdict = guard.predict(digits[0])
    assert verdict.label == str(verdict.class_index) == str(logits.argmax())
    assert verdict.energy == pytest.approx(-np.log(np.exp(logits).sum()), abs=1e-4)
    assert verdict.confidence == pytest.approx(np.exp(logits.max()) / np.exp(logits).sum(), 1e-4)


def with_int8_variant(model, **changes):
    """The model with a first variant that has its own threshold, and these changes."""
    bundle = Bundle.open(model)
    [exact] = bundle.manifest.variants
    first = exact.model_copy(update={"name": "int8", "threshold": -100.0, **changes})
    manifest = bundle.manifest.model_copy(update={"variants": [first, exact]})
    return Bundle.create(manifest, bundle.files() | {"int8.onnx": bundle.graph(exact)})


@pytest.mark.parametrize("field", ["probe_energies", "probe_features"])
def test_a_variant_that_disagrees_here_gives_way_to_one_with_its_own_threshold(
    field, guard, digits_model, digits
):
    assert Guard(with_int8_variant(digits_model), "cpu").predict(digits[0]).threshold == -100
    moved = (2 * np.array(getattr(guard.variant, field)) + 1).tolist()
    fallen_back = Guard(with_int8_variant(digits_model, **{field: moved}), "cpu")
    assert fallen_back.predict(digits[0]).threshold == guard.variant.threshold


@pytest.mark.skipif(has_gpu(), reason="This machine has a GPU.")
def test_cuda_without_a_gpu_is_an_error(digits_model):
    with pytest.raises(GuardError, match="no NVIDIA GPU"):
        Guard.load(digits_model, "cuda")
