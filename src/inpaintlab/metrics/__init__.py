"""Image quality metrics. Their definitions are in docs/evaluation.md."""
