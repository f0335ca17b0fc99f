"""Models as PyTorch exports them to ONNX, and inputs for them. Tests and benchmarks share these.

A file is made once and kept in the cache folder.
"""

import contextlib
import hashlib
import importlib.metadata
import io
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from bench.exports import new_folder
from tools.paths import CACHE

EXPORTERS = DYNAMO, TORCHSCRIPT = "dynamo", "torchscript"
Axes = tuple[str | int, ...]  # A name stands for an axis that varies.
Sizes = Mapping[str, int]

# What the exporters trace. No two are equal, and none is one that a test then runs.
_TRACED = {"batch": 4, "sequence": 10, "target": 6, "height": 72, "width": 88}
# What the tests run.
SIZES: tuple[Sizes, ...] = (
    {"batch": 1, "sequence": 7, "target": 1, "height": 64, "width": 64},
    {"batch": 3, "sequence": 19, "target": 5, "height": 75, "width": 97},
)


@dataclass(frozen=True)
class Model:
    name: str
    architecture: str  # A class of transformers.
    inputs: Mapping[str, Axes]
    outputs: Mapping[str, Axes]  # As far as their last axis that varies.
    # Either a checkpoint, or the configuration of a model with random weights.
    checkpoint: str = ""
    config: Mapping[str, Any] = field(default_factory=dict)
    vocabulary: int = 0  # Token ids are drawn below this.
    attention: str | None = "sdpa"

    def feed(self, sizes: Sizes, padded: bool = True) -> dict[str, Any]:
        """Seeded inputs. With `padded`, each sequence is shorter than the one before it."""
        random = np.random.default_rng(0)
        feed: dict[str, Any] = {}
        for name, axes in self.inputs.items():
            shape = [sizes[axis] if isinstance(axis, str) else axis for axis in axes]
            if name.endswith("attention_mask"):
                lengths = shape[1] - padded * np.arange(shape[0]) * (shape[1] // (shape[0] + 1))
                feed[name] = (np.arange(shape[1]) < lengths[:, None]).astype(np.int64)
            elif name == "token_type_ids":
                feed[name] = random.integers(0, 2, shape)
            elif name.endswith("input_ids"):
                feed[name] = random.integers(3, self.vocabulary, shape)
            else:
                feed[name] = random.standard_normal(shape, np.float32)
        return feed

    def file(self, exporter: str) -> Path:
        """Where export() puts it."""
        makers = ("torch", "transformers", "onnxscript")
        versions = "-".join(importlib.metadata.version(name) for name in makers)
        digest = hashlib.sha256(repr((self, _TRACED)).encode()).hexdigest()[:8]
        return CACHE / "exports" / versions / f"{self.name}-{exporter}-{digest}" / "model.onnx"

    def export(self, exporter: str) -> Path:
        """Makes the file, unless it is in the cache."""
        file = self.file(exporter)
        if not file.exists():
            # Tracing warns of every Python condition, and the exporters print their progress.
            with (
                new_folder(file.parent) as folder,
                warnings.catch_warnings(),
                contextlib.redirect_stdout(io.StringIO()),
            ):
                warnings.simplefilter("ignore")
                _export(self, exporter, folder / file.name)
        return file

    def eager(self) -> "Model":
        """With attention spelled out by transformers, rather than by the exporter."""
        return replace(self, name=f"{self.name}-eager", attention="eager")


def _load(model: Model) -> Any:
    import torch
    import transformers

    kind = getattr(transformers, model.architecture)
    options = {"attn_implementation": model.attention}
    if model.checkpoint:
        return kind.from_pretrained(model.checkpoint, dtype=torch.float32, **options)
    torch.manual_seed(0)
    network = kind(kind.config_class(**model.config, **options))
    # Biases and means start as zeros, and scales and variances as ones, which would hide a mix-up.
    for tensor in network.state_dict().values():
        if tensor.is_floating_point():
            if bool((tensor == 1).all()):
                tensor.uniform_(0.5, 1.5)
            else:
                tensor.normal_(std=0.2)
    return network


def _export(model: Model, exporter: str, to: Path) -> None:
    import torch

    class ByPosition(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = _load(model)
            self.model.config.use_cache = False

        def forward(self, *inputs: Any) -> Any:
            results = self.model(**dict(zip(model.inputs, inputs, strict=True)))
            return tuple(results[name] for name in model.outputs)

    varying = {
        name: {index: axis for index, axis in enumerate(axes) if isinstance(axis, str)}
        for name, axes in {**model.inputs, **model.outputs}.items()
    }
    options: dict[str, Any]
    if exporter == DYNAMO:
        options = {"dynamic_shapes": (tuple(varying[name] for name in model.inputs),)}
    else:
        options = {"dynamic_axes": varying}
    torch.onnx.export(
        ByPosition().eval(),
        tuple(map(torch.from_numpy, model.feed(_TRACED).values())),
        to,
        input_names=list(model.inputs),
        output_names=list(model.outputs),
        dynamo=exporter == DYNAMO,
        **options,
    )


_TOKENS: Axes = ("batch", "sequence")
_TARGET: Axes = ("batch", "target")
_TEXT = {"input_ids": _TOKENS, "attention_mask": _TOKENS}
_TYPED_TEXT = {**_TEXT, "token_type_ids": _TOKENS}
_HIDDEN = {"last_hidden_state": _TOKENS}
_POOLED = {**_HIDDEN, "pooler_output": ("batch",)}
_CLASSES = {"logits": ("batch",)}

GPT2 = Model(
    "gpt2", "GPT2LMHeadModel", _TEXT, {"logits": _TOKENS}, "openai-community/gpt2", vocabulary=50257
)
T5 = Model(
    "t5",
    "T5ForConditionalGeneration",
    {**_TEXT, "decoder_input_ids": _TARGET},
    {"logits": _TARGET},
    "google-t5/t5-small",
    vocabulary=32000,
    attention="eager",  # The dynamo exporter fails on its "sdpa".
)
VIT = Model(
    "vit",
    "ViTForImageClassification",
    {"pixel_values": ("batch", 3, 224, 224)},
    _CLASSES,
    "google/vit-base-patch16-224",
)
WHISPER = Model(
    "whisper",
    "WhisperForConditionalGeneration",
    # Without a mask, transformers calls an operator that the TorchScript exporter lacks.
    {
        "input_features": ("batch", 80, 3000),
        "decoder_input_ids": _TARGET,
        "decoder_attention_mask": _TARGET,
    },
    {"logits": _TARGET},
    "openai/whisper-tiny",
    vocabulary=50257,
)
RESNET = Model(
    "resnet",
    "ResNetForImageClassification",
    {"pixel_values": ("batch", 3, "height", "width")},
    _CLASSES,
    "microsoft/resnet-50",
    attention=None,
)
PRETRAINED = (GPT2, T5, VIT, WHISPER, RESNET)


def _tiny(model: Model, inputs: Mapping[str, Axes] | None = None, **config: Any) -> Model:
    inputs = {**model.inputs, **(inputs or {})}
    vocabulary = 101 if any(name.endswith("input_ids") for name in inputs) else 0
    if vocabulary:
        config = {"vocab_size": vocabulary, "bos_token_id": 0, "eos_token_id": 2, **config}
    name = f"tiny-{model.name}"
    return replace(
        model, name=name, inputs=inputs, checkpoint="", config=config, vocabulary=vocabulary
    )


_WIDTHS: dict[str, Any] = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 1}
_LAYERS: dict[str, Any] = {**_WIDTHS, "intermediate_size": 48}
_TEXT_LAYERS = {**_LAYERS, "max_position_embeddings": 64}
TINY = (
    _tiny(Model("bert", "BertModel", _TYPED_TEXT, _POOLED), **_TEXT_LAYERS),
    _tiny(
        Model("distilbert", "DistilBertModel", _TEXT, _HIDDEN),
        **{**_WIDTHS, "hidden_dim": 48, "max_position_embeddings": 64},
    ),
    _tiny(Model("roberta", "RobertaModel", _TEXT, _POOLED), **_TEXT_LAYERS),
    _tiny(GPT2, n_embd=32, n_head=4, n_layer=2, n_positions=64),
    _tiny(
        Model("llama", "LlamaForCausalLM", _TEXT, {"logits": _TOKENS}),
        **{**_TEXT_LAYERS, "num_hidden_layers": 2, "num_key_value_heads": 2},
    ),
    _tiny(T5, d_model=32, d_kv=8, d_ff=48, num_heads=4, num_layers=1),
    _tiny(VIT, {"pixel_values": ("batch", 3, 32, 32)}, image_size=32, patch_size=8, **_LAYERS),
    _tiny(
        WHISPER,
        {"input_features": ("batch", 8, 40)},
        **{f"{part}_layers": 1 for part in ("encoder", "decoder")},
        **{f"{part}_attention_heads": 4 for part in ("encoder", "decoder")},
        **{f"{part}_ffn_dim": 48 for part in ("encoder", "decoder")},
        d_model=32,
        num_mel_bins=8,
        max_source_positions=20,
        max_target_positions=64,
        pad_token_id=1,
        decoder_start_token_id=0,
    ),
    _tiny(RESNET, embedding_size=8, hidden_sizes=[16, 32], depths=[1, 2], num_labels=10),
)

# Published as ONNX, in the files "model" and "model_quantized".
MINILM = Model("minilm", "", _TYPED_TEXT, _HIDDEN, "Xenova/all-MiniLM-L6-v2", vocabulary=30000)


def published(model: Model, file: str) -> Path:
    import huggingface_hub

    return Path(huggingface_hub.hf_hub_download(model.checkpoint, f"onnx/{file}.onnx"))


def in_four_bits(source: Path, to: Path) -> Path:
    """As ONNX Runtime's quantiser gives it, with MatMulNBits."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(str(source), block_size=32)
    quantiser.process()
    quantiser.model.save_model_to_file(str(to))
    return to


def in_half_precision(source: Path, to: Path) -> Path:
    """As ONNX Runtime's converter gives it. Its inputs and outputs keep their types."""
    import onnx
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(to))
    return to
