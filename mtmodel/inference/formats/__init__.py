"""One task of a model, as other libraries load it. docs/exports.md describes the formats."""

import os

# ONNX Runtime reports to its makers unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
