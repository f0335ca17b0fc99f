"""Graphs from PyTorch modules, by way of PyTorch's ONNX exporter."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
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

    modes = [(part, part.training) for part in module.modules()]
    try:
        program = torch.onnx.export(
            module.eval(),
            () if by_name else tuple(example_inputs),
            kwargs=dict(example_inputs) if by_name else None,
            output_names=outputs,
            dynamic_shapes=dynamic_shapes,
            dynamo=True,
            verbose=False,
        )
    except Exception as error:  # Those of the module's own code come through too.
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        name = type(module).__name__
        raise Error(f"PyTorch cannot export {name}: {reason}", "unsupported") from error
    finally:
        for part, training in modes:
            part.training = training

    # Weights that stay mapped outlive the names of their files.
    with tempfile.TemporaryDirectory(prefix="atb-") as folder:
        path = Path(folder, f"{type(module).__name__}.onnx")
        program.save(path, external_data=True)
        return atb.load(path, weights=weights, optimize=optimize)
