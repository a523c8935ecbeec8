"""Putting a trained generator to work. Imports neither Lightning nor W&B."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Otherwise ONNX Runtime keeps a device id and calls home.
