"""Settings: their schema, and composing them with Hydra. Nothing here builds a component or opens data."""
