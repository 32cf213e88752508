"""Import recurrent models from ONNX files."""
