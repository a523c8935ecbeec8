"""Timing a model and its peers."""
