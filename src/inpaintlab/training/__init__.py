"""The training step, and everything that keeps a run alive around it."""
