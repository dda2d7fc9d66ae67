"""Every metric that a guard exports. Alert rules and the dashboard take their names from here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

PREDICTIONS = "ood_guard_predictions_total"
CLASSES = "ood_guard_predicted_classes_total"
ERRORS = "ood_guard_errors_total"
P_VALUE = "ood_guard_p_value"
ENERGY = "ood_guard_energy"
LATENCY = "ood_guard_latency_seconds"
BATCH_SIZE = "ood_guard_batch_size"
MODEL_INFO = "ood_guard_model_info"
THRESHOLD = "ood_guard_threshold"
CALIBRATION_IMAGES = "ood_guard_calibration_images"
EXPECTED_REJECTION = "ood_guard_expected_rejection_ratio"
FAILED_REQUESTS = "ood_guard_failed_requests_total"
READY = "ood_guard_ready"

P_VALUE_BUCKETS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)
BATCH_BUCKETS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
STAGES = ("decode", "inference", "total")
FAILURE_STATUSES = (400, 401, 404, 413, 422, 500, 503, 507)
MAX_CLASS_SERIES = 100
OTHER_CLASSES = "(other)"


@dataclass(frozen=True)
class ServedModel:
    """What the metrics say about the model that a worker has loaded."""

    name: str
    version: str
    variant: str
    device: str
    classes: Sequence[str]
    threshold: float
    median_energy: float
    calibration_images: int
    lowest_rejection: float
    highest_rejection: float

    @property
    def energy_buckets(self) -> list[float]:
        """Edges in steps of a quarter of the way from the median energy to the threshold."""
        step = max(self.threshold - self.median_energy, 0.04) / 4
        return [round(self.threshold + step * i, 2) for i in (*range(-8, 9), 12, 16, 24)]


class WorkerMetrics:
    """What a worker records. Every series exists, at zero, from the start."""

    def __init__(
        self, model: ServedModel, error_codes: Iterable[str], registry: CollectorRegistry
    ) -> None:
        identity = {"model": model.name, "version": model.version}

        def counters(name: str, text: str, label: str, values: Iterable[str]) -> dict[str, Counter]:
            family = Counter(name, text, [*identity, label], registry=registry)
            return {value: family.labels(**identity, **{label: value}) for value in values}

        def histogram(name: str, text: str, buckets: Sequence[float], *extra: str) -> Histogram:
            return Histogram(name, text, [*identity, *extra], registry=registry, buckets=buckets)

        def gauge(name: str, text: str, *extra: str) -> Gauge:
            labels = [*identity, *extra]
            return Gauge(name, text, labels, registry=registry, multiprocess_mode="mostrecent")

        named = model.classes[:MAX_CLASS_SERIES]
        if len(model.classes) > MAX_CLASS_SERIES:
            named = [*named, OTHER_CLASSES]
        self._verdicts = counters(PREDICTIONS, "Images judged.", "verdict", ["id", "ood"])
        self._classes = counters(CLASSES, "Accepted images by predicted class.", "label", named)
        self._errors = counters(ERRORS, "Images or requests refused.", "code", error_codes)

        p_value = histogram(P_VALUE, "Conformal p-values of the images.", P_VALUE_BUCKETS)
        energy = histogram(ENERGY, "Energies of the images.", model.energy_buckets)
        batch_size = histogram(BATCH_SIZE, "Images a worker took on at once.", BATCH_BUCKETS)
        latency = histogram(LATENCY, "Time in a worker, by stage.", LATENCY_BUCKETS, "stage")
        self._p_value = p_value.labels(**identity)
        self._energy = energy.labels(**identity)
        self._batch_size = batch_size.labels(**identity)
        self._latency = {stage: latency.labels(**identity, stage=stage) for stage in STAGES}

        info = gauge(MODEL_INFO, "The model in use.", "variant", "device")
        info.labels(**identity, variant=model.variant, device=model.device).set(1)
        threshold = gauge(THRESHOLD, "The energy above which an image is foreign.")
        threshold.labels(**identity).set(model.threshold)
        size = gauge(CALIBRATION_IMAGES, "Images that the threshold was calibrated on.")
        size.labels(**identity).set(model.calibration_images)
        expected = gauge(EXPECTED_REJECTION, "Expected share of valid images rejected.", "bound")
        expected.labels(**identity, bound="lowest").set(model.lowest_rejection)
        expected.labels(**identity, bound="highest").set(model.highest_rejection)

    def record_verdict(self, label: str, ood: bool, energy: float, p_value: float) -> None:
        self._verdicts["ood" if ood else "id"].inc()
        if not ood:
            self._classes[label if label in self._classes else OTHER_CLASSES].inc()
        self._energy.observe(energy)
        self._p_value.observe(p_value)

    def record_error(self, code: str) -> None:
        self._errors[code].inc()

    def record_latency(self, stage: str, seconds: float) -> None:
        self._latency[stage].observe(seconds)

    def record_batch(self, images: int) -> None:
        self._batch_size.observe(images)


class FrontendMetrics:
    """What the supervisor records about TorchServe's frontend."""

    def __init__(self, model: str, version: str, registry: CollectorRegistry) -> None:
        self._identity = (model, version)
        self._failures = Counter(
            FAILED_REQUESTS,
            "Responses with a status of 400 or more, whether or not a worker saw the request.",
            ["model", "version", "status"],
            registry=registry,
        )
        for status in FAILURE_STATUSES:
            self._failures.labels(*self._identity, status)
        self.ready = Gauge(
            READY, "1 while predictions succeed, else 0.", ["model", "version"], registry=registry
        ).labels(*self._identity)

    def record_failure(self, status: int) -> None:
        self._failures.labels(*self._identity, status).inc()
