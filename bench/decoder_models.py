"""The decoders that are measured, as safetensors and as GGUF. Each file is made once and cached."""

import ctypes
import importlib.metadata
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.exports import in_own_process, new_folder
from bench.models import Model
from tools.paths import CACHE
from tools.shell import Failure, say

# The sizes of Llama 3.2 1B.
LLAMA_1B = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500000.0,
    "tie_word_embeddings": True,
    "model_type": "llama",
}
# From the names of a layer's tensors in transformers to those in GGUF.
_LAYER = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


@dataclass(frozen=True)
class Llama:
    """With bf16 weights and a tied head."""

    title: str
    hub_name: str | None = None  # None has random weights.

    def folder(self) -> Path:
        if self.hub_name:
            return Model(self.title, self.hub_name).folder
        folder = CACHE / "exports" / self.title
        if not folder.exists():
            say(f"Making {self.title}, once")
            in_own_process(_make_random, folder)
        return folder

    def gguf(self, kind: str) -> Path:
        """`kind` is "BF16", "Q8_0" or "Q4_0"."""
        version = importlib.metadata.version("llama-cpp-python")
        folder = CACHE / "exports" / f"llama.cpp-{version}" / self.title
        if not folder.exists():
            say(f"Converting {self.title} for llama.cpp, once")
            in_own_process(_convert, self.folder(), folder)
        return folder / f"{kind}.gguf"


SMOL = Llama("SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct")
RANDOM_1B = Llama("Random-1B")


def _tensor_names(layers: int) -> Iterator[tuple[str, str]]:
    yield "model.embed_tokens.weight", "token_embd.weight"
    for i in range(layers):
        for ours, theirs in _LAYER.items():
            yield f"model.layers.{i}.{ours}.weight", f"blk.{i}.{theirs}.weight"
    yield "model.norm.weight", "output_norm.weight"


def _make_random(target: Path) -> None:
    import torch
    import transformers
    from safetensors.torch import save_file

    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig.from_dict(dict(LLAMA_1B)))
    torch.manual_seed(0)
    tensors = {
        name: (
            torch.randn(each.shape) * 0.02 if each.ndim == 2 else torch.ones(each.shape)
        ).bfloat16()
        for name, each in model.named_parameters()
    }
    with new_folder(target) as folder:
        (folder / "config.json").write_text(json.dumps(LLAMA_1B))
        save_file(tensors, folder / "model.safetensors")


def _write_gguf(source: Path, path: Path) -> None:
    import gguf
    import torch
    from safetensors.torch import load_file

    config = json.loads((source / "config.json").read_text())
    head_size = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(head_size)
    tensors = load_file(source / "model.safetensors")
    for ours, theirs in _tensor_names(config["num_hidden_layers"]):
        tensor = tensors[ours]
        if tensor.ndim == 1:
            writer.add_tensor(theirs, tensor.float().numpy())
            continue
        if "attn_q" in theirs or "attn_k" in theirs:  # llama.cpp rotates interleaved pairs.
            halves = tensor.reshape(-1, 2, head_size // 2, tensor.shape[1])
            tensor = halves.transpose(1, 2).reshape(tensor.shape)
        bits = tensor.view(torch.int16).numpy()
        writer.add_tensor(theirs, bits, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _convert(source: Path, target: Path) -> None:
    """The quantised files are llama.cpp's own work, with its default choice for each tensor."""
    llama = llama_cpp()
    with new_folder(target) as folder:
        _write_gguf(source, folder / "BF16.gguf")
        for kind in "Q8_0", "Q4_0":
            params = llama.llama_model_quantize_default_params()
            params.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{kind}")
            paths = bytes(folder / "BF16.gguf"), bytes(folder / f"{kind}.gguf")
            if llama.llama_model_quantize(*paths, ctypes.byref(params)) != 0:
                raise Failure(f"llama.cpp could not make {kind} from {source}")


def llama_cpp() -> Any:
    """Its C API, printing only errors."""
    import llama_cpp
    from llama_cpp._logger import set_verbose

    set_verbose(False)
    llama_cpp.llama_backend_init()
    return llama_cpp
