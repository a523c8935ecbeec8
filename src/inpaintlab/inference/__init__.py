"""Putting a trained generator to work. Imports neither Lightning nor W&B."""
