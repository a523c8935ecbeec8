"""Weights & Biases. Its client is imported only when the user has chosen it."""
