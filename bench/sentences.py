"""Real English sentences, from the documentation that comes with the interpreter."""

import functools
import platform
import re
from collections.abc import Iterator
from pydoc_data.topics import topics

import numpy as np

from bench.models import Model, Sequences

# The text changes with the interpreter's version.
SOURCE = f"the Python {platform.python_version()} documentation (pydoc_data.topics)"
_EVALUATED, _CALIBRATED = 200, 300  # The second is NNCF's default.


def _paragraphs() -> Iterator[str]:
    for text in topics.values():
        for paragraph in text.split("\n\n"):
            # Code is indented, and headings and tables have rules.
            if not paragraph.startswith(" ") and not re.search(r"([-=*~])\1\1", paragraph):
                yield " ".join(paragraph.split())


def running_text() -> str:
    return "\n\n".join(dict.fromkeys(_paragraphs()))


@functools.cache
def _shuffled() -> list[str]:
    found = set()
    for paragraph in _paragraphs():
        found.update(re.split(r"(?<=[a-z)\"]\.) (?=[A-Z])", paragraph))
    prose = sorted(text for text in found if re.fullmatch(r"[A-Z]\S*( \S+){2,}\.", text))
    return [prose[index] for index in np.random.default_rng(0).permutation(len(prose))]


def evaluation() -> list[str]:
    return _shuffled()[:_EVALUATED]


def calibration() -> list[str]:
    """None of them is among those for evaluation."""
    return _shuffled()[_EVALUATED : _EVALUATED + _CALIBRATED]


def tokenised(model: Model, texts: list[str]) -> Sequences:
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(model.folder / "tokenizer.json"))
    tokenizer.no_padding()
    return [tokenizer.encode(text).ids for text in texts]
