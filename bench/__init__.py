"""Compares atb with ONNX Runtime, OpenVINO, PyTorch and llama.cpp. Run it with `./dev bench`."""

import os

# Set here because the peers read them on import, and every process of a run imports this first.
os.environ.update(
    OPENVINO_TELEMETRY_OPTOUT="1",
    NNCF_CI="1",  # Its only effect that matters here is to switch telemetry off.
    ORT_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_PROGRESS_BARS="1",
    TRANSFORMERS_VERBOSITY="error",
)
