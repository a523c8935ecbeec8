"""What each command does in one process, given its settings."""
