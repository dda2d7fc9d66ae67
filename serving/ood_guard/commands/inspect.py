from typing import TYPE_CHECKING

from ood_guard.commands import Json, Model

if TYPE_CHECKING:
    from ood_guard.bundle import Manifest


def inspect(model: Model, as_json: Json = False) -> None:
    """Check a model's files, and show its classes, threshold and guarantee."""
    from ood_guard.bundle import Bundle

    bundle = Bundle.open(model)
    bundle.files()
    show_model(bundle.manifest, as_json)


def show_model(manifest: Manifest, as_json: bool) -> None:
    from ood_guard.console import percent, print_json, table
    from ood_guard.threshold import Reference

    variants, rows = [], []
    for variant in manifest.variants:
        reference = Reference(variant.energies.values())
        rates = reference.rejection_rates(variant.threshold)
        variants.append(
            {
                "name": variant.name,
                "threshold": variant.threshold,
                "calibration_images": reference.images,
                "expected_rejection": dict(zip(variant.energies, rates, strict=True)),
            }
        )
        expected = f"{percent(min(rates))} to {percent(max(rates))}"
        rows.append([variant.name, f"{variant.threshold:.3f}", reference.images, expected])
    if as_json:
        fields = manifest.model_dump(mode="json")
        print_json(fields | {"threshold": manifest.variants[0].threshold, "variants": variants})
        return
    facts = {
        "Model": f"{manifest.name}, version {manifest.version}",
        "Network": f"{manifest.network} at {manifest.preprocessing.size} px",
        "Classes": ", ".join(manifest.classes),
        "Guarantee": manifest.guarantee,
        "MLflow run": manifest.run_id or "none",
    }
    table(["", ""], facts.items())
    table(["Variant", "Threshold", "Calibration images", "Valid images rejected"], rows)
