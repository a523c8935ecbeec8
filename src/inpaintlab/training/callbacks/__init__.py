"""What happens between the steps of a run. `Intervals` comes before the user's callbacks, and `RunCheckpoint` last."""
