"""mosec around either a float32 graph and plain Pillow, or our own `Guard`.

PEER is `float32` or `guard`, and MODEL a bundle folder. mosec reads the command line.
"""

import io
import json
import os
from pathlib import Path

import mosec
import numpy as np
from PIL import Image

from ood_guard.parallel import usable_cores


class Float32(mosec.Worker):
    def __init__(self):
        import onnxruntime

        super().__init__()
        folder = Path(os.environ["MODEL"])
        self.size = json.loads((folder / "manifest.json").read_text())["preprocessing"]["size"]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(
            folder / "float32.onnx", options, ["CPUExecutionProvider"]
        )

    def deserialize(self, data):
        return data

    def forward(self, data):
        picture = Image.open(io.BytesIO(data)).convert("RGB")
        pixels = np.asarray(picture.resize((self.size, self.size), Image.Resampling.BILINEAR))
        logits, energy = self.session.run(["logits", "energy"], {"pixels": pixels[None]})
        return {"class_index": int(logits.argmax()), "energy": float(energy[0])}


class AroundGuard(mosec.Worker):
    def __init__(self):
        from ood_guard import Guard

        super().__init__()
        self.guard = Guard.load(os.environ["MODEL"], "cpu")

    def deserialize(self, data):
        return data

    def forward(self, data):
        # Not `predict`, which takes all cores: with a worker on each, one thread is fastest.
        return self.guard.verdict(self.guard.runtime.run(self.guard.pixels(data))).to_dict()


if __name__ == "__main__":
    server = mosec.Server()
    worker = {"float32": Float32, "guard": AroundGuard}[os.environ["PEER"]]
    server.append_worker(worker, num=usable_cores())
    server.run()
