"""Builds an ONNX model for a back end, and serves it on a Unix socket."""
