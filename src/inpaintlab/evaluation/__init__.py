"""Scoring inpainted images under a protocol. Validation, the final test and `evaluate` all use it."""
