import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import atb

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["the cat sleeps " * (i % 9) + "hello " * (i % 4) for i in range(40)]


@pytest.fixture(scope="module")
def minilm():
    return atb.Encoder(MINILM, context=atb.Context(threads=2))


def python(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | environment, text=True, timeout=300)


def test_the_bits_are_the_same_alone_in_a_batch_and_on_any_threads(minilm):
    together = minilm.embed(TEXTS)
    other = atb.Encoder(MINILM, batch_tokens=50, context=atb.Context(threads=1))
    assert_array_equal(other.embed(TEXTS[::-1])[::-1], together)
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda text: minilm.embed([text])[0], TEXTS))
    assert_array_equal(alone, together)
    assert_array_equal(minilm.embed(minilm.tokenize(TEXTS)), together)


@pytest.mark.parametrize("weights", ["f16", "bf16", "int8", "int4"])
def test_the_bits_are_the_same_with_each_weight_type(weights):
    texts = TEXTS[:9]
    alone = atb.Encoder(MINILM, weights=weights, batch_tokens=1, context=atb.Context(threads=1))
    together = atb.Encoder(MINILM, weights=weights, context=atb.Context(threads=3))
    assert_array_equal(alone.embed(texts), together.embed(texts))


def test_weight_bytes_follow_the_weight_type(minilm):
    size = (Path(minilm.info.tokenizer_folder) / "model.safetensors").stat().st_size
    assert minilm.info.weight_bytes == pytest.approx(size, rel=0.01)
    matrices = 6 * 12 * 384 * 384
    tables = (30522 + 512) * 384
    # The bytes for each element of those.
    for weights, in_matrices, in_tables in (("f16", 2, 4), ("int8", 1, 1), ("int4", 18 / 32, 1)):
        held = atb.Encoder(MINILM, weights=weights).info.weight_bytes
        assert held == pytest.approx(matrices * in_matrices + tables * in_tables, rel=0.03)


def test_a_forked_child_gets_the_same_bits(minilm):
    script = """
import atb, os, sys
encoder = atb.Encoder(sys.argv[1], context=atb.Context(threads=2))
texts = ["the cat sleeps"] * 20
before = encoder.embed(texts)
if os.fork() == 0:
    os._exit(0 if (encoder.embed(texts) == before).all() else 1)
print(os.wait()[1], (encoder.embed(texts) == before).all())
"""
    assert python(script, minilm.info.tokenizer_folder).split() == ["0", "True"]


@pytest.mark.parametrize(
    "name",
    [
        MINILM,
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        pytest.param("google-bert/bert-base-uncased", marks=pytest.mark.full),
        pytest.param("FacebookAI/roberta-base", marks=pytest.mark.full),
    ],
)
def test_peak_memory_is_little_more_than_the_weights(name):
    script = """
import atb, numpy, re, sys
def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
before = peak()
encoder = atb.Encoder(sys.argv[1])
# Ids from all over the table, so that its pages count.
encoder.embed(numpy.linspace(0, encoder.info.vocab_size - 1, 1024, dtype=int).reshape(8, 128))
print(peak() - before - encoder.plan([128] * 8).workspace_bytes)
"""
    folder = Path(atb.Encoder(name).info.tokenizer_folder)
    ratio = int(python(script, folder)) / (folder / "model.safetensors").stat().st_size
    print(f"peak memory less workspace and interpreter: {ratio:.2f} of the weights")
    assert ratio < 1.25


def test_the_workspace_is_close_to_its_lower_bound(minilm):
    for lengths in ([16], [128], [128] * 8, [512]):
        plan = minilm.plan(lengths)
        assert plan.workspace_bytes <= 1.05 * plan.workspace_lower_bound


def test_the_graph_gives_what_embed_gives(tiny_bert):
    encoder = atb.Encoder(tiny_bert)
    (result,) = encoder.graph().run(encoder.graph_inputs(TEXTS))
    assert_array_equal(result, encoder.embed(TEXTS))


def test_texts_that_are_cut_are_counted_in_one_warning(tiny_bert):
    texts = ["cat " * 30, "cat " * 31, "cat " * 100_000]
    with pytest.warns(atb.TruncationWarning, match=r"2 of 3 texts were cut .* 32 tokens") as caught:
        ids = atb.Encoder(tiny_bert).tokenize(texts)
    assert [warning.filename for warning in caught] == [__file__]
    assert ids[0] == ids[1] == ids[2]


def test_a_long_text_is_cut_by_tokens_however_it_is_spaced(tiny_bert):
    encoder = atb.Encoder(tiny_bert)
    assert encoder.tokenize([" " * 10_000 + "the cat"]) == encoder.tokenize(["the cat"])
    with pytest.warns(atb.TruncationWarning):
        assert encoder.tokenize(["a," * 10_000_000]) == encoder.tokenize(["a," * 15])


def test_inputs_may_be_any_iterable_or_none_at_all(tiny_bert):
    encoder = atb.Encoder(tiny_bert)
    assert_array_equal(encoder.embed(iter(TEXTS)), encoder.embed(np.array(TEXTS)))
    assert encoder.embed([]).shape == (0, 36)
    assert encoder.hidden_states([]) == []


def test_progress_counts_the_inputs_done(tiny_bert):
    seen = []
    atb.Encoder(tiny_bert, batch_tokens=4).embed([[2, 3]] * 5, progress=seen.append)
    assert seen == [2, 4, 5]


def test_ctrl_c_stops_the_work_at_the_next_batch(minilm):
    # list.append runs no Python code, so only the Encoder itself can notice the signal.
    script = """
import atb, signal, sys, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)
encoder, done = atb.Encoder(sys.argv[1], batch_tokens=1), []
def interrupt():
    while not done:
        time.sleep(0.001)
    signal.raise_signal(signal.SIGINT)
threading.Thread(target=interrupt).start()
try:
    encoder.embed([[101, 102]] * 10_000, progress=done.append)
except KeyboardInterrupt:
    print(done[-1])
"""
    assert int(python(script, minilm.info.tokenizer_folder)) < 10_000


@pytest.mark.parametrize(
    "work", ["encoder.plan([4])", "encoder.embed([[2, 3]] * 99, progress=lambda _: time.sleep(0))"]
)
def test_python_exits_cleanly_while_daemon_threads_compute(tiny_bert, work):
    script = f"""
import atb, numpy, sys, threading, time
encoder = atb.Encoder(sys.argv[1], batch_tokens=1)
def work():
    while True:
        {work}
for _ in range(3):
    threading.Thread(target=work, daemon=True).start()
time.sleep(0.1)
print("done")
"""
    assert python(script, tiny_bert) == "done\n"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: e.embed("the cat"), "one str; pass a list"),
        (lambda e: e.embed([2, 3]), "input 0 has type int"),
        (lambda e: e.embed(["a", None]), "input 1 has type NoneType"),
        (lambda e: e.embed([b"a"]), "input 0 has type bytes"),
        (lambda e: e.embed(["a", [2]]), "one kind"),
        (lambda e: e.embed([("a", "b", "c")]), "a pair holds two"),
        (lambda e: e.embed(["a", "\ud800"]), "input 1 .* not valid Unicode"),
        (lambda e: e.embed([[2.0]]), "input 0 has type float"),
        (lambda e: e.embed([[2], [2**32 + 2]]), "input 1 is 4294967298"),
        (lambda e: e.embed([[2], [2, 9999]]), "sequence 1 has token id 9999"),
        (lambda e: e.embed([[2] * 41]), "41 tokens"),
        (lambda e: e.embed([[2]], token_types=[]), "token_types has 0 lists"),
        (lambda e: e.embed(["a"], token_types=[[0]]), "token_types goes with"),
        (lambda e: e.embed(["a"], progress=True), "progress has type bool"),
        (lambda e: e.score([("a", "b")]), "no head"),
        (lambda e: e.plan([4], "logits"), "'logits'"),
    ],
)
def test_a_wrong_input_raises_an_error_that_names_it(tiny_bert, call, message):
    with pytest.raises(atb.Error, match=message):
        call(atb.Encoder(tiny_bert))


def test_ids_need_no_tokeniser_but_texts_do(tiny_bert, tmp_path):
    folder = Path(shutil.copytree(tiny_bert, tmp_path / "copy"))
    (folder / "tokenizer.json").write_text("{")
    assert atb.Encoder(folder).embed([[2, 3]]).shape == (1, 36)
    with pytest.raises(atb.Error, match="cannot read the tokeniser"):
        atb.Encoder(folder).embed(["a"])
    (folder / "tokenizer.json").unlink()
    with pytest.raises(atb.Error, match=r"no tokenizer\.json"):
        atb.Encoder(folder).embed(["a"])


def test_a_folder_whose_name_is_not_utf8_loads(tiny_bert, tmp_path):
    folder = shutil.copytree(tiny_bert, tmp_path / os.fsdecode(b"caf\xe9 model"))
    assert_array_equal(atb.Encoder(folder).embed(["a"]), atb.Encoder(tiny_bert).embed(["a"]))


@pytest.mark.parametrize("name", ["./absent", Path("absent"), "a/b/c", "not a name", ""])
def test_what_is_neither_a_folder_nor_a_hub_name_is_not_found(name):
    with pytest.raises(atb.Error, match="folder") as raised:
        atb.Encoder(name)
    assert raised.value.code == "not_found"


def test_loading_a_cached_model_shows_no_progress_bar(minilm, capfd):
    atb.Encoder(MINILM)
    assert "%|" not in capfd.readouterr().err


def test_offline_the_cache_is_used_and_a_model_not_in_it_is_an_error(minilm):
    script = """
import atb, sys
print(atb.Encoder(sys.argv[1]).info.tokenizer_folder)
try:
    atb.Encoder("nobody/nothing")
except atb.Error as error:
    print(error)
"""
    folder, message = python(script, MINILM, HF_HUB_OFFLINE="1").splitlines()
    assert folder == minilm.info.tokenizer_folder
    assert "'nobody/nothing' is not a folder, is not in the cache" in message
