"""The peers' int8 encoders, each made once from an f32 export and kept beside it."""

import contextlib
import importlib.metadata
import logging
import platform
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from bench import encoders, exports, sentences
from bench.exports import OPENVINO_IR, OPTIMISED_ONNX, PLAIN_ONNX
from bench.models import Model
from bench.options import ONNX_RUNTIME, OPENVINO
from tools.shell import say


@dataclass(frozen=True)
class Recipe:
    library: str
    setting: str
    source: str  # The f32 export. The result has the same name.
    quantise: Callable[[Model, Path, Path], None]
    needs_vnni: bool = False

    def file(self, model: Model) -> Path:
        """Makes it, if it is not in the cache."""
        source = encoders.exported(model, masked=False) / self.source
        # The interpreter supplies the sentences for calibration.
        versions = f"int8-{importlib.metadata.version('nncf')}-{platform.python_version()}"
        file = source.parent / versions / re.sub(r"\W+", "-", self.setting) / self.source
        if not file.exists():
            say(f"Quantising {model.title} for {self.library} ({self.setting}), once")
            exports.in_own_process(self._make, model, source, file.parent)
        return file

    def _make(self, model: Model, source: Path, target: Path) -> None:
        logging.disable(logging.WARNING)
        # NNCF draws its progress on stdout, which is for the tables.
        with exports.new_folder(target) as folder, contextlib.redirect_stdout(sys.stderr):
            self.quantise(model, source, folder / self.source)


def _dynamic(_: Model, source: Path, to: Path, weights: str = "QInt8", **options: Any) -> None:
    import onnx
    from onnxruntime.quantization import QuantType, quantize_dynamic

    # ONNX cannot infer the types that the optimiser's fused operators give.
    types = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantize_dynamic(source, to, weight_type=QuantType[weights], extra_options=types, **options)


def _calibrated(model: Model, source: Path, to: Path, **advanced: Any) -> None:
    import nncf  # type: ignore
    import openvino

    sequences = sentences.tokenised(model, sentences.calibration())
    network = nncf.quantize(
        openvino.Core().read_model(source),
        nncf.Dataset(encoders.Batches(sequences, 1, False).feeds()),
        subset_size=len(sequences),
        model_type=nncf.ModelType.TRANSFORMER,
        advanced_parameters=nncf.AdvancedQuantizationParameters(**advanced),
    )
    openvino.save_model(network, to, compress_to_fp16=False)


def _compressed(_: Model, source: Path, to: Path, mode: str) -> None:
    """OpenVINO quantises these models' activations as it runs, on CPUs that gain from it."""
    import nncf
    import openvino

    network = openvino.Core().read_model(source)
    network = nncf.compress_weights(network, mode=nncf.CompressWeightsMode[mode])
    openvino.save_model(network, to, compress_to_fp16=False)


# Without VNNI, signed weights that fill 8 bits in every channel saturate the sums of products.
_SEVEN_BITS = partial(_dynamic, per_channel=True, reduce_range=True)
_EIGHT_BITS = partial(_dynamic, per_channel=True)
_UNSIGNED = partial(_dynamic, per_channel=True, weights="QUInt8")

RECIPES = [
    Recipe(ONNX_RUNTIME, "optimised, per tensor", OPTIMISED_ONNX, _dynamic),
    Recipe(ONNX_RUNTIME, "optimised, per channel", OPTIMISED_ONNX, _EIGHT_BITS, needs_vnni=True),
    Recipe(ONNX_RUNTIME, "optimised, per channel, 7 bits", OPTIMISED_ONNX, _SEVEN_BITS),
    Recipe(ONNX_RUNTIME, "optimised, per channel, unsigned", OPTIMISED_ONNX, _UNSIGNED),
    Recipe(ONNX_RUNTIME, "plain, per tensor", PLAIN_ONNX, _dynamic),
    Recipe(ONNX_RUNTIME, "plain, per channel, 7 bits", PLAIN_ONNX, _SEVEN_BITS),
    Recipe(OPENVINO, "calibrated", OPENVINO_IR, _calibrated),
    Recipe(OPENVINO, "compressed, symmetric", OPENVINO_IR, partial(_compressed, mode="INT8_SYM")),
    Recipe(OPENVINO, "compressed, asymmetric", OPENVINO_IR, partial(_compressed, mode="INT8_ASYM")),
]
