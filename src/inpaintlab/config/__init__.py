"""Settings: their schema, and what identifies a run."""
