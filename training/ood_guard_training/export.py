"""PyTorch to ONNX. The graph takes uint8 pixels and gives logits, energy and features."""

import logging
import warnings
from collections.abc import Sequence

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from ood_guard.errors import GuardError
from ood_guard.runtime import open_session
from ood_guard_training.poem.objectives import energy

_OPSET = 20
_PARITY = 1e-3


class Normalise(nn.Module):
    """uint8 N x H x W x 3 to standardised float N x 3 x H x W."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], side: int) -> None:
        super().__init__()
        # Whole rows, since ONNX Runtime takes ten times as long to broadcast three values.
        self.mean = nn.Buffer(255 * torch.tensor(mean).repeat(side, 1))
        self.gain = nn.Buffer(1 / (255 * torch.tensor(std).repeat(side, 1)))

    def forward(self, pixels: Tensor) -> Tensor:
        return ((pixels.float() - self.mean) * self.gain).permute(0, 3, 1, 2).contiguous()


class Scored(nn.Module):
    """A classifier with its energy as a second output."""

    def __init__(self, classifier: nn.Module) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.classifier(features)
        return logits, energy(logits)


def export_features(network: nn.Module, pixels: Tensor) -> onnx.ModelProto:
    return _export(network, pixels, "pixels", ["features"])


def export_head(head: nn.Module, features: Tensor) -> onnx.ModelProto:
    return _export(Scored(head), features, "head_input", ["logits", "energy"])


def join(features: onnx.ModelProto, head: onnx.ModelProto) -> bytes:
    """One graph from the two halves, so that any precision of the first can carry the second."""
    head = onnx.compose.add_prefix(head, "head/", rename_inputs=False, rename_outputs=False)
    head.ir_version = features.ir_version
    joined = onnx.compose.merge_models(
        features, head, [("features", "head_input")], outputs=["logits", "energy", "features"]
    )
    return bytes(joined.SerializeToString())


def _export(module: nn.Module, inputs: Tensor, name: str, outputs: list[str]) -> onnx.ModelProto:
    """Export with a dynamic batch, and check it against PyTorch on a batch of another size."""
    module.eval()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        try:
            program = torch.onnx.export(
                module,
                (inputs[:2].clone(),),
                input_names=[name],
                output_names=outputs,
                dynamic_shapes=({0: "batch"},),
                opset_version=_OPSET,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            message = "PyTorch cannot export this network to ONNX. Choose another --backbone."
            raise GuardError(message) from error
        expected = module(inputs)
    assert program is not None
    graph = program.model_proto
    for node in graph.graph.node:  # Stack traces, with the paths of the machine that trained.
        del node.metadata_props[:]
    del graph.graph.metadata_props[:]

    session = open_session(graph.SerializeToString(), "cpu", threads=1)
    actual = session.run(None, {name: inputs.numpy()})
    for ours, theirs in zip(actual, expected if len(outputs) > 1 else [expected], strict=True):
        gap = np.abs(ours - theirs.numpy()).max() / max(1, theirs.abs().max().item())
        if not gap <= _PARITY:
            raise GuardError(
                f"The exported network differs from PyTorch by {gap:.2g}, where {_PARITY} is "
                "allowed. Choose another --backbone."
            )
    return graph
