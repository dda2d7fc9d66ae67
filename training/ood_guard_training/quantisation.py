"""INT8 for a backbone's graph."""

import logging
import tempfile
from pathlib import Path

import onnx
from onnxruntime import quantization

from ood_guard.images import Pixels

# Without VNNI, products of full-range weights saturate, and processors would disagree.
_PORTABLE = {"per_channel": True, "reduce_range": True}


def quantise(graph: onnx.ModelProto, examples: Pixels) -> onnx.ModelProto:
    """Fixed scales from the examples for a convolutional network; else scales from each input.

    The activations of transformers have outliers that no fixed scale survives.
    """
    operators = [node.op_type for node in graph.graph.node]
    logging.disable(logging.WARNING)  # The quantiser advises through the root logger.
    try:
        with tempfile.TemporaryDirectory() as scratch:
            source, target = Path(scratch, "float32.onnx"), Path(scratch, "int8.onnx")
            onnx.save(graph, source)
            if operators.count("MatMul") > operators.count("Conv"):
                quantization.quantize_dynamic(source, target, ["MatMul"], **_PORTABLE)
            else:
                quantization.quantize_static(
                    source,
                    target,
                    _Examples(examples),
                    quantization.QuantFormat.QOperator,
                    ["Conv", "Add", "Relu", "Clip", "MaxPool"],
                    activation_type=quantization.QuantType.QUInt8,
                    extra_options={"CalibMovingAverage": True},
                    **_PORTABLE,
                )
            return onnx.load(target)
    finally:
        logging.disable(logging.NOTSET)


class _Examples:
    def __init__(self, pixels: Pixels) -> None:
        self._batches = ({"pixels": image[None]} for image in pixels)

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self._batches, None)
