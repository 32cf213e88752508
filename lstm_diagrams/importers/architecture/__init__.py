"""Describe the layers before and after a model's recurrent layers."""
