import pytest

from ood_guard import GuardError
from ood_guard_training.recipe import Recipe


def load(tmp_path, text, encoding="utf-8", **overrides):
    file = tmp_path / "mine.yaml"
    file.write_bytes(text.encode(encoding))
    return Recipe.load(str(file), overrides)


def test_options_win_over_the_file_and_the_file_over_its_base(tmp_path):
    recipe = load(tmp_path, "base: fast\nepochs: 3\nbeta: 1e-2\n", epochs=5, miner=None)
    assert recipe == Recipe.load("fast").model_copy(update={"epochs": 5, "beta": 0.01})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    assert load(tmp_path, "# größer\r\nepochs: 3\r\n", encoding) == load(tmp_path, "epochs: 3")


def test_without_a_backbone_the_settings_are_those_for_training_from_scratch(tmp_path):
    assert load(tmp_path, "backbone: null") == Recipe.load("tiny")
    with pytest.raises(GuardError, match="takes no backbone"):
        Recipe.load("tiny", {"backbone": "resnet18"})


def test_another_backbone_does_not_inherit_the_image_size():
    assert Recipe.load("accurate", {"backbone": "resnet18"}).image_size is None
    assert Recipe.load("accurate", {"backbone": "resnet18", "image_size": 96}).image_size == 96


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epocs: 3", "unknown key 'epocs'"),
        ("epochs: 0", "epochs: input should be greater than 0"),
        ("beta: .nan", "beta"),
        ("miner: tompson", "'thompson', 'greedy' or 'random'"),
        ("base: quick", "must be one of"),
        ("base: tiny\nweights: mine.pt", "weights need a backbone"),
        ("base: fast\nbackbone: null", "do not suit"),
        ("mirror: true\nshift: 2", "has a frozen backbone, so drop mirror, shift"),
        ("network: backbone", "do not suit fine-tuning"),
        ("base: cifar-pretrained\nprecision: int8", "INT8 needs a frozen backbone"),
        ("base: cifar-pretrained\noptimiser: muon", "not muon"),
        ("epochs = 3", "is not a recipe"),
        ("epochs: [3", "is not YAML"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(GuardError, match=message):
        load(tmp_path, text)


def test_a_name_with_a_tilde_is_only_a_name():
    with pytest.raises(GuardError, match="There is no recipe ~draft"):
        Recipe.load("~draft.yaml")
