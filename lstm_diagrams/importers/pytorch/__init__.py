"""Read PyTorch files, safetensors and live PyTorch models."""
