"""Datasets, their splits and the stream of training batches."""
