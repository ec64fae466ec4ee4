"""An ArcFace-style face recogniser, from an ONNX file."""
