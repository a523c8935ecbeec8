"""Frozen pretrained networks. Each normalises its own input and is never stored in a checkpoint."""
