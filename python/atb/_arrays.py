"""The arrays that commands take and give: from and to NumPy's files, or made up."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import atb
from atb._files import replacing

Arrays = list[Any] | dict[str, Any]

# For an axis that varies and was given no size: the first is usually a batch.
_FIRST_AXIS, _OTHER_AXES = 1, 128


def read(path: str) -> Arrays:
    """A .npy file's array, or a .npz file's arrays: by name, or in order if they have none."""
    with open(path, "rb") as file:
        start = file.read(6)
        if not start.startswith((np.lib.format.MAGIC_PREFIX, b"PK")):
            raise atb.Error(f"{path!r} is not a .npy or .npz file", "bad_file")
        try:
            file.seek(0)
            found = np.load(file)
            arrays = {"arr_0": found} if isinstance(found, np.ndarray) else dict(found)
        except MemoryError:
            raise
        except Exception as error:  # Those of NumPy, and of the parsers and codecs that it calls.
            raise atb.Error(f"cannot read the arrays of {path!r}: {error}", "bad_file") from None
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            raise atb.Error(f"{path!r} holds {name!r}, which is not a NumPy array", "bad_file")
        arrays[name] = array.astype(array.dtype.newbyteorder("="), order="C", copy=False)
    unnamed = [f"arr_{i}" for i in range(len(arrays))]
    return [arrays[name] for name in unnamed] if set(arrays) == set(unnamed) else arrays


def read_inputs(graph: atb.Graph, arguments: Sequence[str]) -> dict[str, Any]:
    """Each argument is FILE or NAME=FILE. Arrays without a name take the inputs that are left."""
    named: dict[str, Any] = {}
    unnamed: list[Any] = []
    for argument in arguments:
        name, equals, path = argument.partition("=")
        if not equals or os.path.exists(argument):
            arrays = read(argument)
        elif isinstance(arrays := read(path), list) and len(arrays) == 1:
            arrays = {name: arrays[0]}
        else:
            raise atb.Error(f"{path!r} must be a .npy file, to be the input {name!r}")
        if isinstance(arrays, list):
            unnamed += arrays
        elif twice := named.keys() & arrays.keys():
            raise atb.Error(f"input {min(twice)!r} is given twice")
        else:
            named |= arrays
    infos = {info.name: info for info in graph.info.inputs}
    left = [name for name in infos if name not in named]
    if len(unnamed) > len(left):
        count = len(named) + len(unnamed)
        raise atb.Error(f"{count} arrays are given, but the inputs are {list(infos)}")
    named.update(zip(left, unnamed, strict=False))
    for name in named.keys() & infos.keys():
        if infos[name].data_types == ["bf16"] and named[name].dtype == np.float32:
            named[name] = _cast(named[name], "bf16")
    return named


def make_inputs(graph: atb.Graph, sizes: Mapping[str, int]) -> dict[str, Any]:
    """Seeded arrays of the types and shapes that the graph declares.

    `sizes` is by the name of an axis, or "INPUT.N" for axis N of an input.
    """
    needed = [info for info in graph.info.inputs if not info.optional]
    chosen = dict(sizes)
    for info in needed:
        if info.decides_shape:
            raise atb.Error(f"the values of input {info.name!r} decide shapes; give --input")
        if info.shape is None or not info.data_types:
            raise atb.Error(f"the graph declares no shape for input {info.name!r}; give --input")

    random = np.random.default_rng(0)
    known: dict[str, None] = {}
    inputs = {}
    for info in needed:
        shape = []
        for index, axis in enumerate(info.shape or ()):
            if isinstance(axis, str):
                place = f"{info.name}.{index}"
                known[axis or place] = None
                default = _OTHER_AXES if index else _FIRST_AXIS
                axis = chosen.setdefault(axis or place, default)
            shape.append(axis)
        inputs[info.name] = _seeded(info, shape, random)
    if unknown := sizes.keys() - known.keys():
        raise atb.Error(f"there is no axis {min(unknown)!r}; those that vary are {list(known)}")
    return inputs


def _seeded(info: atb.InputInfo, shape: list[int], random: np.random.Generator) -> Any:
    (dtype,) = info.data_types[:1]
    try:
        if "mask" in info.name.lower():
            values: Any = np.ones(shape, np.uint8)
        elif dtype in ("f16", "bf16", "f32", "f64"):
            values = random.standard_normal(shape, np.float32)
        else:  # Almost any table has these two rows.
            values = random.integers(0, 2, shape, np.uint8)
    except ValueError:
        raise atb.Error(f"input {info.name!r} {shape} is too large", "limit_exceeded") from None
    return _cast(values, dtype)


def _cast(array: Any, dtype: str) -> Any:
    return atb.Operation("Cast", to=dtype).run([array])[0]


def to_device(graph: atb.Graph, inputs: Mapping[str, Any], context: atb.Context) -> dict[str, Any]:
    """The inputs where `context` needs them: those that decide shapes stay in host memory."""
    moved = dict(inputs)
    for info in graph.info.inputs:
        if info.name in moved and not info.decides_shape and context.device != "cpu":
            try:
                moved[info.name] = context.to_device(moved[info.name])
            except atb.Error as error:
                raise atb.Error(f"input {info.name!r}: {error}", error.code) from None
    return moved


def run(graph: atb.Graph, inputs: Mapping[str, Any], context: atb.Context) -> dict[str, Any]:
    """From host memory to host memory."""
    results = graph.run(to_device(graph, inputs, context), context=context)
    return {name: context.to_host(array) for name, array in results.items()}


def copy(array: Any) -> Any:
    return _cast(array, atb.Tensor(array).dtype)


def describe(name: str, array: Any) -> str:
    tensor = atb.Tensor(array)
    return f"{name!r} {tensor.dtype} {list(tensor.shape)}"


def for_numpy(array: Any) -> Any:
    """NumPy has no bf16, so that is widened."""
    return _cast(array, "f32") if isinstance(array, atb.Tensor) else array


def write(path: str, arrays: Mapping[str, Any]) -> None:
    """A .npy file takes one array."""
    with replacing(path) as file:
        if path.lower().endswith(".npy"):
            (array,) = arrays.values()
            np.save(file, for_numpy(array))
            return
        # np.savez would take some names for its own keywords.
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                if "\0" in name:  # zipfile would cut the name off there.
                    raise atb.Error(f"a .npz file cannot hold the name of output {name!r}")
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, for_numpy(array))
