"""The `atb` command. Results go to stdout, and everything else to stderr."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import sys
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import FrameType
from typing import NoReturn

import atb
from atb import _decoder_cli, _plugin_cli
from atb._console import note, repeat
from atb._decoder import is_decoder
from atb._encoder import truncation
from atb._hub import find_model

_DEFAULT_BENCH_SHAPES = ["1x16", "1x128", "8x128", "1x512"]
_MAX_SHAPE_TOKENS = 1 << 24


def main(arguments: Sequence[str] | None = None) -> int:
    signal.signal(signal.SIGTERM, _exit_on_signal)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # nohup has it ignored.
        signal.signal(signal.SIGHUP, _exit_on_signal)
    try:
        options = _parse(sys.argv[1:] if arguments is None else list(arguments))
        options.command(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        _discard_stdout()
        return 128 + signal.SIGPIPE
    except atb.Error as error:
        return _fail(str(error))
    except OSError as error:
        _discard_stdout()
        where = "" if error.filename is None else f"{error.filename!r}: "
        return _fail(f"{where}{error.strerror or error}")
    except MemoryError:
        return _fail("out of memory")
    return 0


def _embed(options: argparse.Namespace) -> None:
    from tqdm import tqdm

    from atb._files import LineReader, open_vectors

    with contextlib.ExitStack() as stack:
        if options.texts:
            reader = None
        elif options.input in (None, "-"):
            reader = LineReader(0, "stdin")
        else:
            file = stack.enter_context(open(options.input, "rb"))
            reader = LineReader(file.fileno(), repr(options.input))
        _find(options)
        encoder = _load(options)
        write = stack.enter_context(open_vectors(options.output, encoder.info.embedding_size))

        typed = reader is not None and options.input in (None, "-") and os.isatty(0)
        if typed:
            note("type one text a line, and Ctrl-D to finish")
        # Vectors that scroll past show the progress themselves, and would break up a bar.
        shown = sys.stderr.isatty() and not typed and bool(options.output or not os.isatty(1))
        bar = stack.enter_context(tqdm(unit=" texts", delay=1, leave=False, disable=not shown))

        total = cut = 0
        for texts in reader.chunks() if reader else [options.texts]:
            if reader is None:
                bar.total = len(texts)
            elif reader.size:  # An estimate, from the lines so far.
                bar.total = round((total + len(texts)) * max(reader.size / reader.bytes_read, 1))

            def advance(done: int, before: int = total) -> None:
                bar.update(before + done - bar.n)

            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", atb.TruncationWarning)
                write(encoder.embed(texts, progress=advance))
            cut += sum(getattr(warning.message, "count", 0) for warning in caught)
            total += len(texts)
    if cut:
        note(f"warning: {truncation(cut, total, encoder.info)}")


def _generate(options: argparse.Namespace) -> None:
    prompt = _decoder_cli.read_prompt(options)
    _find(options)
    _decoder_cli.generate(options, prompt)


def _explain(options: argparse.Namespace) -> None:
    if is_decoder(_find(options)):
        return _decoder_cli.explain(options)
    encoder = _load(options)
    count, length = options.shape or (1, min(128, encoder.info.max_tokens))
    plan = encoder.plan([length] * count, "scores" if encoder.info.labels else "embeddings")
    print(plan.explain().rstrip("\n"))


def _bench(options: argparse.Namespace) -> None:
    import numpy as np

    if is_decoder(_find(options)):
        return _decoder_cli.bench(options)
    started = time.perf_counter()
    encoder = _load(options)
    info = encoder.info
    loaded = time.perf_counter() - started
    defaults = ((count, min(n, info.max_tokens)) for count, n in map(_shape, _DEFAULT_BENCH_SHAPES))
    shapes = options.shape or list(dict.fromkeys(defaults))
    for _, length in shapes:
        encoder.plan([length])  # Refuses a bad shape before any is timed.
    note(f"{info.family} with {info.layers} layers of {info.hidden_size}, loaded in {loaded:.2f} s")
    note(f"instruction set {options.context.isa}, threads {options.context.threads}")

    compute = encoder.score if info.labels else encoder.embed
    print(f"{'shape':>10} {'median ms':>11} {'fastest ms':>11} {'tokens/s':>10} {'runs':>6}")
    for count, length in shapes:
        ids = np.random.default_rng(0).integers(info.vocab_size, size=(count, length)).tolist()
        compute(ids)
        times = []
        for started in repeat(options.seconds):
            compute(ids)
            times.append(time.perf_counter() - started)
        median = float(np.median(times))
        print(
            f"{f'{count}x{length}':>10} {median * 1e3:11.2f} {min(times) * 1e3:11.2f} "
            f"{count * length / median:10.0f} {len(times):6}",
            flush=True,
        )


def _info(options: argparse.Namespace) -> None:
    for library in options.plugin:
        atb.load_plugin(Path(library))
    for failure in atb.load_plugin_folders():
        note(f"warning: {failure.message}")
    if options.type:
        _describe(atb.operation_info(options.type))
        return
    context = atb.Context()
    print(f"version: {atb.__version__}")
    print(f"instruction set: {context.isa} (available: {', '.join(atb.supported_isas())})")
    print(f"threads: {context.threads}")
    infos = [atb.operation_info(name) for name in atb.operation_types()]
    width = max(len(info.type) for info in infos)
    for library in sorted({info.library for info in infos}):
        print(f"operators of {library}:" if library else "operators:")
        for info in infos:
            if info.library == library:
                print(f"  {info.type:{width}}  {info.summary}")


def _describe(info: atb.OperationInfo) -> None:
    print("\n".join(filter(None, [f"{info.type}: {info.summary}", info.doc])))
    for param in info.params:
        kind = " | ".join(param.choices) or param.type
        print(f"param {param.name}: {kind} = {param.default!r}  {param.doc}".rstrip())
    for each in info.inputs:
        flags = [name for name, value in each._asdict().items() if value is True]
        print(f"input {each.name}:", ", ".join([" ".join(each.data_types) or "any type", *flags]))
    print("outputs:", ", ".join(output.name for output in info.outputs))
    print("devices:", ", ".join(info.devices))
    print("from:", info.library or "atb")


def _check_plugin(options: argparse.Namespace) -> None:
    params = dict(options.param)
    if not _plugin_cli.check(options.library, options.type, params, options.input, options.timeout):
        raise atb.Error(f"{options.library!r} did not pass")


def _new_plugin(options: argparse.Namespace) -> None:
    _plugin_cli.new(Path(options.name))
    note(f"wrote {options.name!r}; in it, run: cmake -B build && cmake --build build")


def _find(options: argparse.Namespace) -> Path:
    """Sets `context`, and `model` to its folder."""
    options.context = atb.Context(threads=options.threads)
    # huggingface_hub reads these when it is imported.
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    options.model = find_model(options.model)
    return Path(options.model)


def _load(options: argparse.Namespace) -> atb.Encoder:
    if getattr(options, "cache", None):
        raise atb.Error("--cache is for decoders, and this model is not one")
    return atb.Encoder(options.model, weights=options.weights, context=options.context)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _fail(f"{message} (see `{self.prog} --help`)")
        sys.exit(2)


def _parse(arguments: list[str]) -> argparse.Namespace:
    model = _Parser(add_help=False)
    model.add_argument("model", metavar="MODEL", help="a folder, or a name on huggingface.co")
    model.add_argument("--threads", type=int, default=0, metavar="N", help="default: all allowed")
    model.add_argument(
        "--weights",
        metavar="TYPE",
        help="f32, f16, bf16, int8 or int4; default: the checkpoint's own type",
    )

    cache = _Parser(add_help=False)
    cache.add_argument(
        "--cache",
        metavar="TYPE",
        help="of a decoder: f32, f16, bf16 or int8; default: f16 with quantised weights, else f32",
    )

    parser = _Parser(prog="atb", description=atb.__doc__)
    parser.add_argument("--version", action="version", version=f"atb {atb.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(name: str, summary: str, *parents: _Parser) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, parents=parents)

    embed = command("embed", "Turn each text into a vector.", model)
    embed.add_argument("texts", nargs="*", metavar="TEXT", default=[], help="default: from stdin")
    embed.add_argument("-i", "--input", metavar="FILE", help="one text a line; - is stdin")
    embed.add_argument(
        "-o", "--output", type=_output, metavar="FILE", help=".npy or .jsonl; default: stdout"
    )
    embed.set_defaults(command=_embed)

    generate = command("generate", "Continue a prompt, or answer it.", model, cache)
    _decoder_cli.add_generate_options(generate)
    generate.set_defaults(command=_generate)

    explain = command(
        "explain", "Show the kernels and memory that a model runs with.", model, cache
    )
    explain.add_argument("--shape", type=_shape, help="SEQUENCESxTOKENS; default: 1x128")
    explain.set_defaults(command=_explain)

    bench = command("bench", "Time a model on random token ids.", model, cache)
    bench.add_argument(
        "--shape",
        type=_shape,
        action="append",
        help=f"SEQUENCESxTOKENS, repeatable; default: {' '.join(_DEFAULT_BENCH_SHAPES)}, "
        "or for a decoder 1x128 8x128 1x1024",
    )
    bench.add_argument("--seconds", type=_seconds, default=1.0, help="for each shape; default: 1")
    bench.set_defaults(command=_bench)

    info = command("info", "Show the version, instruction set, threads and operators.")
    info.add_argument("type", nargs="?", metavar="TYPE", help="describe this operator alone")
    info.add_argument("--plugin", action="append", default=[], metavar="LIBRARY", help="load it")
    info.set_defaults(command=_info)

    _add_plugin_commands(command("plugin", "Start or check a plugin."))

    with_texts = {"embed": embed, "generate": generate}.get(next(iter(arguments), ""))
    if with_texts is None:
        return parser.parse_args(arguments)
    # Plain parsing takes no texts after an option, and the intermixed kind mishandles "--".
    end = arguments.index("--") if "--" in arguments else len(arguments)
    options = with_texts.parse_intermixed_args(arguments[1:end])
    options.texts = [*options.texts, *arguments[end + 1 :]]
    if options.texts and options.input is not None:
        with_texts.error("give texts or --input, not both")
    if with_texts is generate:
        if len(options.texts) > 1:
            generate.error("give one prompt, in quotes")
        return options
    with contextlib.suppress(OSError):
        if options.input and options.output and os.path.samefile(options.input, options.output):
            embed.error("--output would overwrite --input")
    return options


def _add_plugin_commands(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    new = commands.add_parser("new", help="Write a folder with a working plugin and its test.")
    new.add_argument("name", metavar="NAME")
    new.set_defaults(command=_new_plugin)

    check = commands.add_parser("check", help="Run each operator and report its faults.")
    add = check.add_argument
    add("library", metavar="LIBRARY")
    add("--type", action="append", default=[], help="only this operator; repeatable")
    add("--param", type=_param, action="append", default=[], metavar="NAME=VALUE")
    add("--input", metavar="FILE", help="a .npz of the inputs; default: generated ones")
    add("--timeout", type=_seconds, default=300, help="seconds for each operator; default: 300")
    check.set_defaults(command=_check_plugin)

    sdk = commands.add_parser("sdk", help="Print the folder to give CMake as atb_ROOT.")
    sdk.set_defaults(command=lambda _: print(_plugin_cli.SDK))


def _param(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name, value


def _shape(text: str) -> tuple[int, int]:
    sizes = text.lower().split("x")
    if len(sizes) <= 2 and all(size.isdecimal() for size in sizes):
        count, length = [1, *map(int, sizes)][-2:]
        if 0 < count * length <= _MAX_SHAPE_TOKENS:
            return count, length
    raise argparse.ArgumentTypeError(
        f"{text!r} is not a shape such as 8x128, of 1 to {_MAX_SHAPE_TOKENS} tokens in all"
    )


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < float("inf"):
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")


def _output(path: str) -> str | None:
    if path == "-":
        return None
    if not path.lower().endswith((".npy", ".jsonl")):
        raise argparse.ArgumentTypeError(f"{path!r} must end in .npy or .jsonl")
    return path


def _fail(message: str) -> int:
    note(f"error: {message}")
    return 1


def _discard_stdout() -> None:
    """Keeps Python from failing again when it flushes stdout at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _exit_on_signal(number: int, _: FrameType | None) -> NoReturn:
    """Unwinds, so that an unfinished output file is removed."""
    sys.exit(128 + number)
