"""Training with POEM, export to ONNX, and tracking in MLflow. Torch lives here and nowhere else."""

import os
from importlib import import_module

import_module("ood_guard")  # Switches telemetry off before MLflow or ONNX Runtime is imported.

# Torch's threads spin while they wait for each other. If another process takes one of their
# cores, that makes training some fifty times slower.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
