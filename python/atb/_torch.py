"""Graphs from PyTorch modules, by way of PyTorch's ONNX exporter."""

from __future__ import annotations

import inspect
import tempfile
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import atb
from atb._records import Error


def from_torch(
    module: Any,
    example_inputs: Any,
    *,
    dynamic_shapes: Any = None,
    outputs: Sequence[str] | None = None,
    weights: str | None = None,
    optimize: bool = True,
) -> atb.Graph:
    """What a `torch.nn.Module` computes in eval mode. It needs torch and onnxscript installed.

    `example_inputs` is a tensor, a tuple of arguments or a dict of keyword arguments. The graph's
    inputs are named after the parameters of `forward`, and `outputs` names its results.

    The graph takes only the examples' shapes, except where `dynamic_shapes` names axes that vary,
    as in `{"x": {0: "batch"}}`; it is passed on to `torch.onnx.export`. `weights` and `optimize`
    are as for `atb.load`.
    """
    try:
        import onnxscript  # noqa: F401
        import torch
        from torch.utils._pytree import tree_map_only
    except ImportError as error:
        hint = "run: pip install torch onnxscript"
        raise Error(f"from_torch cannot import {error.name}; {hint}", "not_found") from error
    if not isinstance(module, torch.nn.Module):
        raise Error(f"the module has type {type(module).__name__}; expected a torch.nn.Module")
    if isinstance(outputs, str):
        raise Error("outputs has type str; expected a list of names")
    if isinstance(example_inputs, torch.Tensor):
        example_inputs = (example_inputs,)
    if not isinstance(example_inputs, Mapping | tuple | list):
        found = type(example_inputs).__name__
        raise Error(f"example_inputs has type {found}; expected a torch.Tensor, a tuple or a dict")
    by_name = isinstance(example_inputs, Mapping)
    name = type(module).__name__
    # The exporter would read a tensor that is given twice from just one of its two inputs.
    example: Any = dict(example_inputs) if by_name else tuple(example_inputs)
    example = tree_map_only(torch.Tensor, lambda tensor: tensor.detach(), example)

    modes = [(part, part.training) for part in module.modules()]
    try:
        program = torch.onnx.export(
            module.eval(),
            () if by_name else example,
            kwargs=example if by_name else None,
            output_names=outputs,
            dynamic_shapes=dynamic_shapes,
            dynamo=True,
            verbose=False,
        )
    except Exception as error:  # Those of the module's own code come through too.
        first, _, rest = str(error.__cause__ or error).strip().partition("\n")
        # A line that ends in a colon only announces the reason.
        reason = " ".join([first, *rest.strip().splitlines()[:1]]) if first[-1:] == ":" else first
        raise Error(f"PyTorch cannot export {name}: {reason}", "unsupported") from error
    finally:
        for part, training in modes:
            part.training = training

    graph = program.model.graph
    if outputs is not None and len(outputs) > len(graph.outputs):
        raise Error(f"outputs has {len(outputs)} names, but {name} gives {len(graph.outputs)}")
    _name_inputs(graph, _tensor_names(module, example), outputs or ())

    # Weights that stay mapped outlive the names of their files.
    with tempfile.TemporaryDirectory(prefix="atb-") as folder:
        path = Path(folder, "model.onnx")
        program.save(path, external_data=True)
        try:
            return atb.load(path, weights=weights, optimize=optimize)
        except Error as error:  # The file's name means nothing to the caller.
            raise Error(str(error).replace(f"'{path}'", name), error.code) from None


def _tensor_names(module: Any, example: Any) -> list[str | None]:
    """For each tensor of the example its parameter, or None if it lies in a container."""
    import torch
    from torch.utils._pytree import tree_leaves

    if not isinstance(example, Mapping):
        example = inspect.signature(module.forward).bind(*example).arguments
    return [
        name if leaf is value else None
        for name, value in example.items()
        for leaf in tree_leaves(value)
        if isinstance(leaf, torch.Tensor)
    ]


def _name_inputs(graph: Any, names: list[str | None], outputs: Sequence[str]) -> None:
    """The exporter puts names in lower case, and gives that of a returned input to the output."""
    if len(names) != len(graph.inputs):  # An integer that varies is an input too.
        return
    values = [*graph.inputs, *graph.initializers.values()]
    values += [value for node in graph for value in node.outputs]
    taken = {value.name: value for value in values}
    for value, name in zip(graph.inputs, names, strict=True):
        if name is None or name == value.name or name in outputs:
            continue
        if (other := taken.get(name)) is not None:
            other.name = next(free for i in count(1) if (free := f"{name}_{i}") not in taken)
            taken[other.name] = other
        taken.pop(value.name)
        value.name, taken[name] = name, value
