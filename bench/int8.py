"""The suite "int8": quantised encoders' closeness to f32, and their speed."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench import encoders, sentences
from bench.encoders import Batches
from bench.int8_exports import RECIPES, Recipe
from bench.models import BERT_BASE, MINILM, Model, Sequences, token_ids
from bench.options import ATB, OPENVINO
from bench.race import Contestant, Track, cosines
from bench.report import Case, Table, Target, mebibytes, met, race_table

# Between atb's hidden states and a peer's.
_LEAST_COSINE = 0.7


def _recipes(track: Track) -> list[Recipe]:
    import atb

    saturates = atb.Context().isa in ("avx2", "avx512")
    recipes = [recipe for recipe in RECIPES if recipe.library in track.options.peers]
    return [recipe for recipe in recipes if not (recipe.needs_vnni and saturates)]


def _peer(recipe: Recipe, model: Model, batches: Batches, static: bool = False) -> Contestant:
    if recipe.library == OPENVINO:
        prepare = partial(encoders.openvino_job, recipe.file(model), static, batches)
    else:
        prepare = partial(encoders.onnx_runtime_job, recipe.file(model), batches)
    return Contestant(recipe.library, recipe.setting + (", static" if static else ""), prepare)


def _contestants(model: Model, lengths: list[int], track: Track) -> Iterator[Contestant]:
    batches = Batches(token_ids(lengths), len(lengths), False)
    ours = partial(encoders.atb_job, model.folder, batches.sequences, weights="int8")
    yield Contestant(ATB, "", ours)
    for recipe in _recipes(track):
        yield _peer(recipe, model, batches)
        if recipe.library == OPENVINO:
            yield _peer(recipe, model, batches, static=True)


def mean_pooled(states: Any, sequences: Sequences) -> Any:
    """Given the sequences' hidden states end to end, a row for each."""
    ends = np.cumsum([len(sequence) for sequence in sequences])
    return np.array([rows.mean(0) for rows in np.split(states, ends[:-1])])


def _run_atb(model: Model, weights: str, sequences: Sequences, threads: int) -> tuple[int, Any]:
    """The bytes of the weights, and the embeddings."""
    import atb

    encoder = atb.Encoder(model.folder, weights=weights, context=atb.Context(threads=threads))
    states = np.concatenate([encoder.hidden_states([sequence])[0] for sequence in sequences])
    return encoder.info.weight_bytes, mean_pooled(states, sequences)


def _weights_file(file: Path) -> Path:
    return file.with_suffix(".bin") if file.suffix == ".xml" else file


def _quality(model: Model, track: Track) -> None:
    sequences = sentences.tokenised(model, sentences.evaluation())
    lengths = [len(sequence) for sequence in sequences]
    table = Table(
        f"{model.title}'s mean-pooled embeddings against f32, on {len(lengths)} sentences of "
        f"{min(lengths)} to {max(lengths)} tokens from {sentences.SOURCE}",
        ["Library", "Setting", "Weights", "Mean cosine", "Worst cosine", "atb's int8 is as close"],
    )
    runs = {
        weights: _run_atb(model, weights, sequences, track.threads)
        for weights in ("f32", "f16", "bf16", "int8", "int4")
    }
    exact = runs["f32"][1]
    ours = cosines(runs["int8"][1], exact)

    def row(library: str, setting: str, size: int, embeddings: Any) -> None:
        each = cosines(embeddings, exact)
        cells = [mebibytes(size), f"{each.mean():.6f}", f"{each.min():.6f}"]
        as_close = ours.mean() >= each.mean() and ours.min() >= each.min()
        table.row(library, setting, *cells, "" if library == ATB else met(as_close))

    for weights, run in runs.items():
        row(ATB, weights, *run)
    for recipe in _recipes(track):
        states = track.answer(_peer(recipe, model, Batches(sequences, 1, False)))
        size = _weights_file(recipe.file(model)).stat().st_size
        row(recipe.library, recipe.setting, size, mean_pooled(states, sequences))


def int8(track: Track) -> None:
    if track.threads == (track.options.threads or (1,))[0]:  # Once in a run is enough.
        for model in MINILM, BERT_BASE:
            if track.options.wants(f"{model.title} quality"):
                _quality(model, track)
    cases = [
        Case(name, partial(_contestants, model, lengths, track), Target(1.2), cosine=_LEAST_COSINE)
        for name, model, lengths in encoders.shapes()
    ]
    race_table("Encoders in int8", cases, track)
