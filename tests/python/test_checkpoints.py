"""Results against transformers and sentence-transformers. `pytest -rP` shows each error."""

import json

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import atb

pytestmark = pytest.mark.filterwarnings("ignore::atb.TruncationWarning")

FAMILIES = ["bert", "distilbert", "roberta", "xlm-roberta"]
LONG = "The dog runs fast, and a cat sleeps. " * 70
TEXTS = [
    "The cat sleeps.",
    "",
    "  Hello WORLD,\thow is a dog?  ",
    "naïve café, 東京, Привет 🙂",
    "a <pad> [PAD] of <mask> [SEP] the </s>",
    LONG,
]
PAIRS = [
    ("How fast is a dog?", "The dog runs fast."),
    ("How fast is a dog?", ""),
    ("a cat", LONG),
    (LONG, "a cat"),
    (LONG, LONG),
    (LONG + "hello", LONG),
]
F32 = {"dtype": torch.float32}


def check(what, actual, expected, tolerance=1e-4):
    assert actual.dtype == np.float32
    assert actual.shape == expected.shape
    error = np.abs(actual - expected).max()
    print(f"{what}: largest error {error:.1e}")
    assert error <= tolerance


def check_encoder(name, reference=None):
    encoder = atb.Encoder(name)
    if reference is None:
        reference = SentenceTransformer(str(name), device="cpu", model_kwargs=F32)
    assert encoder.info.max_text_tokens == reference.max_seq_length
    check("embeddings", encoder.embed(TEXTS), reference.encode(TEXTS, batch_size=1))

    ids = reference.tokenizer([encoder.info.prompt + t for t in TEXTS], truncation=True).input_ids
    assert encoder.tokenize(TEXTS) == ids
    with torch.inference_mode():
        model = reference.transformers_model
        expected = np.concatenate([model(torch.tensor([i])).last_hidden_state[0] for i in ids])
    states = encoder.hidden_states(ids)
    assert [len(rows) for rows in states] == [len(i) for i in ids]
    check("hidden states", np.concatenate(states), expected)


def check_cross_encoder(name, pairs=PAIRS):
    reference = CrossEncoder(str(name), device="cpu", model_kwargs=F32)
    check("scores", atb.Encoder(name).score(pairs), reference.predict(pairs, batch_size=1))


def edit(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def full(*names):
    return [pytest.param(name, marks=pytest.mark.full) for name in names]


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        *full(
            "distilbert/distilbert-base-uncased",
            "FacebookAI/roberta-base",
            "FacebookAI/xlm-roberta-base",
            "google-bert/bert-base-uncased",
            "intfloat/e5-small-v2",
            "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        ),
    ],
)
def test_a_published_encoder_matches(name):
    check_encoder(name)


@pytest.mark.parametrize(
    "name",
    [
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        *full("distilbert/distilbert-base-uncased-finetuned-sst-2-english"),
    ],
)
def test_a_published_cross_encoder_matches(name):
    check_cross_encoder(name, PAIRS[:3] + PAIRS[-1:])


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_matches_in_each_type_from_shards(make_model, family, dtype):
    folder = make_model(family, dtype=dtype, shard="20KB")
    assert len(list(folder.glob("*.safetensors"))) > 1
    check_encoder(folder)


@pytest.mark.parametrize("labels", [1, 2, 3])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_scores_with_its_head(make_model, family, labels):
    check_cross_encoder(make_model(family, labels=labels))


@pytest.mark.parametrize(
    "name",
    "gelu_python gelu_new gelu_fast gelu_accurate gelu_pytorch_tanh gelu_python_tanh "  # noqa: SIM905
    "quick_gelu relu silu swish sigmoid tanh linear".split(),
)
def test_each_activation_matches(make_model, name):
    check_encoder(make_model(hidden_act=name))


def test_token_types_go_with_ids(tiny_bert):
    ids, types = np.array([[2, 9, 3, 8, 3]]), np.array([[0, 0, 0, 1, 1]])
    model = transformers.AutoModel.from_pretrained(tiny_bert)
    with torch.inference_mode():
        expected = model(torch.tensor(ids), token_type_ids=torch.tensor(types))[0][0].numpy()
    check("types", atb.Encoder(tiny_bert).hidden_states(ids, token_types=types)[0], expected)


def test_a_pipeline_saved_by_sentence_transformers_matches(tiny_bert, tmp_path):
    torch.manual_seed(0)
    stages = [
        modules.Transformer(str(tiny_bert), max_seq_length=21, do_lower_case=True),
        modules.Pooling(36, ("lasttoken", "mean_sqrt_len_tokens", "cls", "max", "mean")),
        modules.Dense(180, 30),
        modules.Dense(30, 20, bias=False, activation_function=torch.nn.Identity()),
        modules.Normalize(),
    ]
    saved = SentenceTransformer(
        modules=stages, prompts={"q": "query: "}, default_prompt_name="q", truncate_dim=12
    )
    saved.save(str(tmp_path), create_model_card=False)
    # Not reloaded: the lower-casing is saved in tokenizer.json, where transformers 5 drops it.
    check_encoder(tmp_path, saved.cpu())


def test_the_old_layout_with_lower_casing_matches(make_model):
    inner = make_model("roberta")
    folder = inner.parent
    inner.rename(folder / "0_Transformer")
    (folder / "1_Pooling").mkdir()
    kind = "sentence_transformers.models."
    for name, content in {
        "modules.json": [
            {"idx": 0, "name": "0", "path": "0_Transformer", "type": kind + "Transformer"},
            {"idx": 1, "name": "1", "path": "1_Pooling", "type": kind + "Pooling"},
        ],
        "0_Transformer/sentence_roberta_config.json": {"max_seq_length": 20, "do_lower_case": True},
        "1_Pooling/config.json": {"word_embedding_dimension": 36, "pooling_mode_cls_token": True},
    }.items():
        (folder / name).write_text(json.dumps(content))
    check_encoder(folder)


def test_a_cross_encoder_saved_by_sentence_transformers_matches(make_model, tmp_path):
    CrossEncoder(
        str(make_model(labels=1)),
        max_length=25,
        activation_fn=torch.nn.Tanh(),
        prompts={"q": "query: "},
        default_prompt_name="q",
    ).save(str(tmp_path / "saved"), create_model_card=False)
    check_cross_encoder(tmp_path / "saved")


@pytest.mark.parametrize(
    "settings",
    [
        {"truncation_side": "left"},
        {"do_lower_case": True},
        {"model_input_names": ["input_ids", "attention_mask"]},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_the_tokenisers_settings_are_honoured(make_model, settings):
    folder = make_model(labels=1)
    edit(folder / "tokenizer_config.json", **settings)
    check_cross_encoder(folder)


def test_padding_and_truncation_stored_in_the_tokeniser_are_overridden(make_model):
    from tokenizers import Tokenizer

    folder = make_model()
    expected = atb.Encoder(folder).tokenize(TEXTS)
    stored = Tokenizer.from_file(str(folder / "tokenizer.json"))
    stored.enable_padding(length=30)
    stored.enable_truncation(5)
    stored.save(str(folder / "tokenizer.json"))
    assert atb.Encoder(folder).tokenize(TEXTS) == expected


def test_a_tokeniser_that_fails_on_a_text_raises_our_error(make_model):
    folder = make_model("bert")
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("[PAD]\n[CLS]\n[SEP]\na\n")
    with pytest.raises(atb.Error, match="UNK"):
        atb.Encoder(folder).embed(["unheard"])


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_vocabulary_alone_tokenises_as_transformers_does(make_model, family):
    from tokenizers import Tokenizer

    folder = make_model(family)
    Tokenizer.from_file(str(folder / "tokenizer.json")).model.save(str(folder))
    (folder / "tokenizer.json").unlink()
    # Whether <mask> takes the space before it depends on the version of transformers.
    texts = [text.replace(" <mask>", "<mask>") for text in TEXTS] + PAIRS
    reference = transformers.AutoTokenizer.from_pretrained(folder)
    assert atb.Encoder(folder).tokenize(texts) == reference(texts, truncation=True).input_ids


@pytest.mark.parametrize(
    ("weights", "mean", "lowest"),
    [
        ("f16", 0.99999, 0.99999),
        ("bf16", 0.9999, 0.9999),
        ("int8", 0.99, 0.97),
        ("int4", 0.94, 0.9),
    ],
)
def test_narrower_weights_keep_embeddings_close_by_cosine(weights, mean, lowest):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    expected = SentenceTransformer(name, device="cpu", model_kwargs=F32).encode(TEXTS)
    # Both are normalised. The empty text fares worst.
    cosines = (atb.Encoder(name, weights=weights).embed(TEXTS) * expected).sum(axis=1)
    print(f"{weights}: mean cosine {cosines.mean():.6f}, lowest {cosines.min():.6f}")
    assert cosines.mean() >= mean
    assert cosines.min() >= lowest


@pytest.mark.parametrize("family", FAMILIES)
def test_a_classifier_with_int8_weights_scores_nearly_as_in_f32(make_model, family):
    folder = make_model(family, labels=3, dtype="bfloat16")
    reference = CrossEncoder(str(folder), device="cpu", model_kwargs=F32)
    scores = atb.Encoder(folder, weights="int8").score(PAIRS[:2])
    check("scores", scores, reference.predict(PAIRS[:2], batch_size=1), tolerance=0.1)
