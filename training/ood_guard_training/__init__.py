"""Training with POEM, export to ONNX, and tracking in MLflow. Torch lives here and nowhere else."""

from importlib import import_module

import_module("ood_guard")  # Switches telemetry off before MLflow or ONNX Runtime is imported.
