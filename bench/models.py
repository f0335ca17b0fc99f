"""The encoders that are measured, and their inputs."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Sequences = list[list[int]]


@dataclass(frozen=True)
class Model:
    title: str
    name: str

    @functools.cached_property
    def folder(self) -> Path:
        from atb._hub import find_model

        return Path(find_model(self.name))

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / "config.json").read_text()))

    def flops(self, lengths: list[int]) -> float:
        """In the GEMMs and attention, without padding."""
        hidden = self.config["hidden_size"]
        layer = sum(2 * n * self._layer_matrices() + 4 * n * n * hidden for n in lengths)
        return float(self.config["num_hidden_layers"] * layer)

    def weight_bytes(self) -> int:
        """Of the f32 matrices and tables that hidden states need, so not of a file's heads."""
        tables = ("vocab_size", "max_position_embeddings", "type_vocab_size")
        embeddings = sum(self.config[table] for table in tables) * self.config["hidden_size"]
        return int(4 * (embeddings + self.config["num_hidden_layers"] * self._layer_matrices()))

    def _layer_matrices(self) -> int:
        hidden = self.config["hidden_size"]
        return int(4 * hidden * hidden + 2 * hidden * self.config["intermediate_size"])


MINILM = Model("MiniLM-L6", "sentence-transformers/all-MiniLM-L6-v2")
BERT_BASE = Model("BERT-base", "google-bert/bert-base-uncased")


def token_ids(lengths: list[int]) -> Sequences:
    """Seeded words between [CLS] and [SEP], in the vocabulary that both models share."""
    random = np.random.default_rng(0)
    return [[101, *random.integers(1000, 30000, length - 2).tolist(), 102] for length in lengths]


def mixed_lengths() -> list[int]:
    """Of 256 queries, sentences and short paragraphs: log-normal, with a median of 22 tokens."""
    lengths = np.random.default_rng(0).lognormal(np.log(22), 0.7, 256)
    return [int(length) for length in lengths.round().clip(4, 256)]
