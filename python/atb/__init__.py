"""Fast tensor operators and fused graphs for inference."""

from atb._atb import (
    Buffer,
    Context,
    Graph,
    Operation,
    Plan,
    Tensor,
    __version__,
    operation_info,
    operation_types,
    pack_weight,
    supported_isas,
)
from atb._encoder import Encoder
from atb._records import (
    EncoderInfo,
    Error,
    InputInfo,
    OperationInfo,
    OutputInfo,
    ParamInfo,
    Status,
    TensorDesc,
    TruncationWarning,
)

__all__ = [
    "Buffer",
    "Context",
    "Encoder",
    "EncoderInfo",
    "Error",
    "Graph",
    "InputInfo",
    "Operation",
    "OperationInfo",
    "OutputInfo",
    "ParamInfo",
    "Plan",
    "Status",
    "Tensor",
    "TensorDesc",
    "TruncationWarning",
    "__version__",
    "operation_info",
    "operation_types",
    "pack_weight",
    "supported_isas",
]
