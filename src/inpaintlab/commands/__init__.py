"""One module for each command, and what they share. The only package that sees Hydra."""
