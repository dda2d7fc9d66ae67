import html
import io
import re
import warnings
from dataclasses import replace

import numpy as np
import pytest

from ood_guard.bundle import Manifest, Variant
from ood_guard.evaluation import Evaluation, Judged
from ood_guard.guard import Verdict
from ood_guard.images import Preprocessing
from ood_guard.samples import Sample, Skipped
from ood_guard.threshold import Guarantee
from ood_guard_training import plots, report

PIXELS = np.zeros((8, 8, 3), np.uint8)
THRESHOLD = 0.0
EPOCHS = [
    {
        "epoch": epoch,
        "class_loss": 1 / epoch,
        "energy_loss": 2 / epoch,
        "valid_energy": -epoch,
        "mined_energy": epoch,
        "mined_boundary_distance": 0.5,
        "candidate_boundary_distance": 3.0,
        "mined_new_share": 0.25,
    }
    for epoch in (1, 2, 4)
]


def judged(name, label, *energies):
    verdicts = [
        Verdict("cat", 0, 0.9, energy > THRESHOLD, energy, THRESHOLD, 0.5, "pets", "0123abcd")
        for energy in energies
    ]
    return Judged(Sample(name, lambda: PIXELS, label), verdicts)


@pytest.fixture
def findings():
    """Ten valid images, all called cats. One dog is flagged as given, and both are as JPEG."""
    energies = {"as_given": [-1.0] * 98 + [1.0], "jpeg_85": [-1.0] * 96 + [1.0] * 3}
    variant = Variant(
        name="int8", threshold=THRESHOLD, energies=energies, probe_energies=[0], probe_tolerance=1
    )
    manifest = Manifest(
        name="pets",
        network="tiny",
        classes=["cat", "dog", "newt"],
        preprocessing=Preprocessing(size=8),
        guarantee=Guarantee(tpr=0.9, confidence=0.99),
        variants=[variant],
    )
    valid = [judged(f"cat{n}.png", "cat", -2 - n, -2) for n in range(8)]
    valid += [judged("dog0.png", "dog", -1, 1), judged("dog1.png", "dog", 1.5, 2)]
    cars = [judged(f"car{n}.png", None, energy) for n, energy in enumerate([-0.5, -3, 4, 5, 6])]
    return report.Findings(
        manifest=manifest,
        evaluation=Evaluation(valid, {"cars": cars}, [Skipped("cut.jpg", "It is cut off.")]),
        on_calibration_images=False,
        training_images=1234,
        mined=[[PIXELS] * 2] * 3,
        lookalikes=[Sample("pool/tiger.png", lambda: PIXELS)],
        copies=[Skipped("pool/cat.png", "A copy of <cat>/1.png")],
        skipped=[Skipped("cut.jpg", "It is cut off."), Skipped("notes.jpg", "It is no image.")],
        notes=["The pool was synthesised."],
        seconds=150,
    )


def section(page, name):
    return re.search(rf'<section id="{name}">.*?</section>', page, re.DOTALL)[0]


def text(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def pictures(markup):
    return re.findall(r'<img [^>]*alt="(.*?)"', markup)


def test_the_page_states_what_was_measured(findings):
    page = report.render(findings, {})
    for words in (
        "trained on 1,234 images in 2.5 min",
        "80.0% accuracy on 10 test images",
        "90.0% of valid images accepted",
        "40.0% of foreign images accepted cars, 5 images",
        "The pool was synthesised.",
        "With 99% confidence, at least 90% of valid images are accepted",
        "the 99 images that were held out",
        "expect about 2.0% to 4.0%",
        "cat 8 100.0% 100.0% dog 2 0.0% 50.0% newt 0 - -",
        "As given 90.0% Saved as JPEG, quality 85 80.0%",
        "2 files played no part. File Reason cut.jpg It is cut off. notes.jpg It is no image.",
    ):
        assert words in text(page)
    assert re.findall(r'class="low">(.*?)<', page) == ["50.0%", "80.0%"]


def test_acceptance_of_calibration_images_is_not_sold_as_a_test(findings):
    assert "by construction" not in report.render(findings, {})
    page = text(report.render(replace(findings, on_calibration_images=True), {}))
    assert "by construction" in page and "no test of it" in page
    assert "test images" not in page


def test_galleries_show_the_mistakes_worst_first(findings):
    page = report.render(findings, {})
    assert pictures(section(page, "rejected")) == ["dog1.png"]
    assert pictures(section(page, "passed")) == ["car1.png", "car0.png"]
    assert pictures(section(page, "lookalikes")) == ["pool/tiger.png"]
    assert len(pictures(section(page, "mined"))) == 6


def test_a_copy_is_listed_beside_its_original(findings):
    row = "<td>pool/cat.png</td><td>A copy of &lt;cat&gt;/1.png</td>"
    assert row in section(report.render(findings, {}), "copies")


def test_galleries_and_lists_are_bounded(findings):
    findings.evaluation.valid += [judged(f"{n}.png", "cat", n, n) for n in range(1, 500)]
    many = replace(
        findings,
        mined=[[PIXELS] * 12] * 100,
        lookalikes=findings.lookalikes * 500,
        skipped=[Skipped(f"{n}.jpg", "Broken.") for n in range(5000)],
    )
    page = report.render(many, {})
    assert pictures(section(page, "rejected")) == [f"{n}.png" for n in range(499, 481, -1)]
    assert "500 of 509 images" in page and "And 4,801 more files" in page
    assert re.findall(r"Epoch (\d+)", page) == ["1", "21", "41", "60", "80", "100"]
    assert len(page) < 100_000


def test_the_page_holds_its_figures_and_fetches_nothing(findings):
    page = report.render(findings, plots.figures(findings.evaluation, EPOCHS))
    assert page.count("data:image/svg+xml") == 6
    assert not re.search(r'<script|<link|url\(|href=|src="(?!data:)', page)


def test_a_run_with_nothing_foreign_and_no_epochs_has_a_page(findings):
    bare = Evaluation(findings.evaluation.valid[:1])
    empty = replace(findings, evaluation=bare, mined=[[]], lookalikes=[], skipped=[])
    page = report.render(empty, plots.figures(bare, []))
    assert "No foreign images were measured" in page
    assert len(pictures(page)) == 1


@pytest.mark.parametrize(
    ("name", "legend"),
    [
        ('<i>"R&D" {{ 7 }}', 'Foreign: <i>"R&D" {{ 7 }}'),
        (r"_$\frac$ or $10", r"Foreign: _$\frac$ or $10"),
        ("x" * 200, "Foreign: …" + "x" * 27),
        ("玻璃 🐈", "Foreign set 1"),
        ("caf\udce9\0", "Foreign set 1"),
    ],
)
def test_any_name_stays_text(findings, name, legend):
    valid = [judged(name, name, 1), judged(name, name, -1)]
    evaluation = Evaluation(valid, {name: [judged(name, None, -1)]}, [Skipped(name, name)])
    manifest = findings.manifest.model_copy(update={"classes": [name, "dog"]})
    with warnings.catch_warnings(action="error", category=UserWarning):
        figures = plots.figures(evaluation, [])
        figures["energies"].savefig(io.BytesIO(), format="png")
        page = report.render(replace(findings, manifest=manifest, evaluation=evaluation), figures)
    assert figures["trade_off"].legends[0].get_texts()[0].get_text() == legend
    assert "<i>" not in page
    page = page.encode().decode()
    for part in ("valid", "rejected", "passed", "skipped"):
        assert (name if name.isprintable() else r"caf\udce9\x00") in text(section(page, part))


def test_the_histogram_splits_each_set_at_the_threshold(findings):
    findings.evaluation.foreign["cars"] += [judged("edge", None, e) for e in (-0.01, 0.01, 1e6)]
    [axes] = plots.figures(findings.evaluation, [])["energies"].axes
    stairs = {patch.get_label(): patch.get_data() for patch in axes.patches}
    for label, accepted in (("Valid", 0.9), ("Foreign: cars", 3 / 8)):
        shares, edges, _ = stairs[label]
        assert shares.sum() == pytest.approx(1)
        assert shares[edges[1:] <= THRESHOLD + 1e-6].sum() == pytest.approx(accepted)
    assert axes.lines[0].get_xdata() == [THRESHOLD, THRESHOLD]


def test_the_trade_off_marks_the_shipped_threshold(findings):
    curve, point = plots.figures(findings.evaluation, [])["trade_off"].axes[0].lines
    assert point.get_xydata().tolist() == [[0.9, 0.4]]
    assert [0.9, 0.4] in curve.get_xydata().tolist()


def test_every_figure_of_an_epoch_is_drawn(findings):
    figures = plots.figures(findings.evaluation, EPOCHS)
    drawn = [line.get_xydata().tolist() for f in figures.values() for line in f.axes[0].lines]
    for key in EPOCHS[0].keys() - {"epoch"}:
        assert [[epoch["epoch"], epoch[key]] for epoch in EPOCHS] in drawn
