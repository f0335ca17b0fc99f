"""The suites "encoder" and "mixed": hidden states from token ids."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench import exports, peers
from bench.models import BERT_BASE, MINILM, Model, Sequences, mixed_lengths, token_ids
from bench.options import ATB, ONNX_RUNTIME, OPENVINO, PYTORCH
from bench.race import Contestant, Track
from bench.report import Case, Target, race_table
from bench.worker import Job
from tools.shell import say

Feed = dict[str, Any]


@dataclass(frozen=True)
class Batches:
    """The sequences as a peer takes them: in groups, each padded to its longest. Not timed."""

    sequences: Sequences
    size: int
    by_length: bool

    @functools.cached_property
    def groups(self) -> list[list[int]]:
        order = list(range(len(self.sequences)))
        if self.by_length:
            order.sort(key=lambda index: len(self.sequences[index]))
        return [order[first : first + self.size] for first in range(0, len(order), self.size)]

    @property
    def masked(self) -> bool:
        return any(len({len(self.sequences[i]) for i in group}) > 1 for group in self.groups)

    def feeds(self) -> list[Feed]:
        feeds = []
        for group in self.groups:
            rows = [self.sequences[index] for index in group]
            longest = max(map(len, rows))
            ids = np.array([row + [0] * (longest - len(row)) for row in rows], np.int64)
            feeds.append({"input_ids": ids, "token_type_ids": np.zeros_like(ids)})
            if self.masked:
                feeds[-1]["attention_mask"] = (ids != 0).astype(np.int64)
        return feeds

    def unpad(self, outputs: list[Any]) -> Any:
        rows = {}
        for group, output in zip(self.groups, outputs, strict=True):
            for index, padded in zip(group, np.asarray(output), strict=True):
                rows[index] = padded[: len(self.sequences[index])]
        return np.concatenate([rows[index] for index in sorted(rows)])

    def job(self, run: Callable[[Any], Any], feeds: list[Any]) -> Job:
        warm_up = partial(run, feeds[0]) if len(feeds) > 1 else None
        return Job(lambda: [run(feed) for feed in feeds], self.unpad, warm_up)


def atb_job(folder: Path, sequences: Sequences, threads: int, weights: str | None = None) -> Job:
    import atb

    encoder = atb.Encoder(folder, weights=weights, context=atb.Context(threads=threads))
    warm_up = partial(encoder.hidden_states, sequences[:8]) if len(sequences) > 8 else None
    return Job(partial(encoder.hidden_states, sequences), np.concatenate, warm_up)


def onnx_runtime_job(file: Path, batches: Batches, threads: int) -> Job:
    session = peers.onnx_runtime_session(str(file), threads)
    return batches.job(lambda feed: session.run(None, feed)[0], batches.feeds())


def openvino_job(file: Path, static: bool, batches: Batches, threads: int) -> Job:
    feeds = batches.feeds()
    request = peers.openvino_request(
        str(file), threads, feeds[0]["input_ids"].shape if static else None
    )
    # The next batch would overwrite a shared output.
    infer = partial(request.infer, share_inputs=True, share_outputs=len(feeds) == 1)
    return batches.job(lambda feed: infer(feed)[0], feeds)


def _torch(folder: Path, batches: Batches, threads: int) -> Job:
    torch = peers.torch_for_inference(threads)
    module = exports.load_torch(str(folder), "sdpa")
    feeds = [{name: torch.from_numpy(x) for name, x in feed.items()} for feed in batches.feeds()]
    return batches.job(lambda feed: module(**feed), feeds)


def exported(model: Model, masked: bool) -> Path:
    folder = exports.folder(model.name, masked)
    if not folder.exists():
        say(f"Exporting {model.name} for the peers, once")
        exports.in_own_process(exports.export, model.name, masked)
    return folder


def _contestants(
    model: Model, lengths: list[int], sizes: tuple[int, ...], by_length: bool, peer_count: int
) -> Iterator[Contestant]:
    sequences = token_ids(lengths)
    yield Contestant(ATB, "", partial(atb_job, model.folder, sequences))
    for size in sizes if peer_count else ():
        batches = Batches(sequences, size, by_length)
        folder = exported(model, batches.masked)
        settings = [
            (ONNX_RUNTIME, "optimised", partial(onnx_runtime_job, folder / exports.OPTIMISED_ONNX)),
            (ONNX_RUNTIME, "plain", partial(onnx_runtime_job, folder / exports.PLAIN_ONNX)),
            (PYTORCH, "", partial(_torch, model.folder)),
        ]
        for source, file in ("torch", exports.OPENVINO_IR), ("ONNX", exports.PLAIN_ONNX):
            settings.append(
                (OPENVINO, f"from {source}", partial(openvino_job, folder / file, False))
            )
            if len(batches.groups) == 1:
                static = partial(openvino_job, folder / file, True)
                settings.append((OPENVINO, f"from {source}, static", static))
        batch = f"batch {size}" if len(sizes) > 1 else ""
        for library, setting, prepare in settings:
            label = ", ".join(filter(None, [setting, batch]))
            yield Contestant(library, label, partial(prepare, batches))


def shapes() -> Iterator[tuple[str, Model, list[int]]]:
    """The name, the model and the sequences' lengths of each case with a fixed shape."""
    sizes = [(MINILM, 1, 16), (MINILM, 1, 128), (MINILM, 8, 128), (MINILM, 1, 512)]
    for model, count, length in [*sizes, (MINILM, 3, 37), (BERT_BASE, 1, 128)]:
        yield f"{model.title} {count}x{length}", model, [length] * count


def encoder(track: Track) -> None:
    cases = []
    for name, model, lengths in shapes():
        if track.options.wants(name):  # Or else do not even download the model.
            sizes, peer_count = (len(lengths),), len(track.options.peers)
            field = partial(_contestants, model, lengths, sizes, False, peer_count)
            cases.append(Case(name, field, Target(1.15, whole_model=True), model.flops(lengths)))
    race_table("Encoders", cases, track)


def mixed(track: Track) -> None:
    lengths = mixed_lengths()
    # One text at a time needs no padding, so it competes with the sorted batches.
    ways = [("length-sorted", (8, 1, 32), True, 1.2), ("padded", (8, 16), False, 1.5)]
    cases = [
        Case(
            f"Peers {way}",
            partial(_contestants, MINILM, lengths, sizes, by_length, len(track.options.peers)),
            Target(ratio, whole_model=True),
            MINILM.flops(lengths),
        )
        for way, sizes, by_length, ratio in ways
    ]
    texts = (
        f"{len(lengths)} texts of {min(lengths)} to {max(lengths)} tokens, {sum(lengths)} in all"
    )
    race_table(f"{MINILM.title} on {texts}", cases, track)
