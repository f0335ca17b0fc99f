"""Tiny random checkpoints, saved by transformers itself, and a graph for devices."""

import re
import string

import numpy as np
import pytest

import atb

WORDS = "the a cat dog sleeps runs fast slow query is and of hello world".split()  # noqa: SIM905


def save_tokenizer(family, folder):
    import transformers

    if family in ("bert", "distilbert"):
        letters = string.ascii_letters + string.digits
        pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *letters, *".,:?"]
        pieces = dict.fromkeys(pieces + [f"##{letter}" for letter in letters])
        kind = transformers.BertTokenizer if family == "bert" else transformers.DistilBertTokenizer
        tokenizer = kind(vocab={piece: i for i, piece in enumerate(pieces)}, do_lower_case=False)
    elif family == "roberta":
        from tokenizers.pre_tokenizers import ByteLevel

        pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet())]
        merges = [("t", "h"), ("th", "e"), ("Ġ", "a"), ("a", "t")]
        pieces += ["".join(pair) for pair in merges]
        vocab = {piece: i for i, piece in enumerate(pieces)}
        tokenizer = transformers.RobertaTokenizer(vocab=vocab, merges=merges)
    elif family == "gpt2":
        from tokenizers.pre_tokenizers import ByteLevel

        pieces = ["<|endoftext|>", *sorted(ByteLevel.alphabet())]
        tokenizer = transformers.GPT2Tokenizer(
            vocab={p: i for i, p in enumerate(pieces)}, merges=[]
        )
        tokenizer.chat_template = (
            "{% for m in messages %}{{ m.role }}: {{ m.content }};{% endfor %}"
        )
    else:
        pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *string.ascii_letters]
        pieces += [f"▁{word}" for word in WORDS] + ["<mask>"]
        tokenizer = transformers.XLMRobertaTokenizer(vocab=[(piece, -1.0) for piece in pieces])
    tokenizer.model_max_length = 32
    tokenizer.save_pretrained(folder)
    return tokenizer


def save_model(folder, family="bert", *, labels=0, dtype="float32", shard="1GB", **settings):
    import transformers

    tokenizer = save_tokenizer(family, folder)
    if family == "distilbert":
        settings |= {"dim": 36, "hidden_dim": 50, "n_heads": 3, "n_layers": 2}
    else:
        settings |= {"hidden_size": 36, "intermediate_size": 50}
        settings |= {"num_attention_heads": 3, "num_hidden_layers": 2}
    if labels:
        settings["num_labels"] = labels
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(tokenizer), max_position_embeddings=40, **settings
    )
    kind = transformers.AutoModelForSequenceClassification if labels else transformers.AutoModel
    return save_random(kind, config, folder, dtype, shard)


def save_decoder(folder, family, *, dtype="float32", shard="1GB", **settings):
    import transformers

    tokenizer = save_tokenizer("gpt2", folder)
    sizes = {"hidden_size": 48, "num_attention_heads": 4, "num_hidden_layers": 2}
    if family != "gpt2":
        sizes |= {"intermediate_size": 64, "num_key_value_heads": 2}
    sizes |= {"vocab_size": len(tokenizer), "max_position_embeddings": 200}
    config = transformers.AutoConfig.for_model(
        family, bos_token_id=0, eos_token_id=0, **sizes | settings
    )
    return save_random(transformers.AutoModelForCausalLM, config, folder, dtype, shard)


def save_random(kind, config, folder, dtype, shard):
    import torch

    torch.manual_seed(0)
    model = kind.from_config(config)
    # The initial biases are zeros and the norms' weights ones, which would hide a mix-up.
    for name, parameter in model.named_parameters():
        is_scale = re.search(r"(norm|ln_.)\.weight$", name.lower()) is not None
        torch.nn.init.normal_(parameter, mean=float(is_scale), std=0.2)
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard)
    return folder


_RANDOM = np.random.default_rng(0)
BRANCHES_X = _RANDOM.standard_normal((24, 64), np.float32)
_WEIGHTS = {name: _RANDOM.standard_normal((64, 64), np.float32) / 8 for name in "abcd"}


def branches():
    """Two branches that meet. A node has the name of its output."""
    linear = atb.Operation("Linear")
    nodes = [
        (linear, ["x", "a"], ["left.0"]),
        (linear, ["left.0", "b"], ["left.1"]),
        (atb.Operation("Softmax"), ["x"], ["right.0"]),
        (linear, ["right.0", "c"], ["right.1"]),
        (atb.Operation("Elementwise", op="add"), ["left.1", "right.1"], ["sum"]),
        (linear, ["sum", "d"], ["y"]),
    ]
    return atb.Graph(["x"], ["y"], nodes, _WEIGHTS)


def branches_reference():
    x, (a, b, c, d) = BRANCHES_X.astype(np.float64), _WEIGHTS.values()
    softmax = np.exp(x) / np.exp(x).sum(-1, keepdims=True)
    return (x @ a.T @ b.T + softmax @ c.T) @ d.T


@pytest.fixture
def make_model(tmp_path):
    return lambda *arguments, **options: save_model(tmp_path / "model", *arguments, **options)


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """Shared, so not to be changed."""
    return save_model(tmp_path_factory.mktemp("tiny_bert"))


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory):
    """Shared, so not to be changed."""
    return save_decoder(tmp_path_factory.mktemp("tiny_llama"), "llama")


@pytest.fixture
def kernel_cache(tmp_path_factory, monkeypatch):
    """Keeps compiled kernels out of the user's own cache."""
    monkeypatch.setenv("ATB_CACHE_DIR", str(tmp_path_factory.getbasetemp()))
