"""From a command's overrides to its jobs, and from jobs to processes, launchers and studies."""
