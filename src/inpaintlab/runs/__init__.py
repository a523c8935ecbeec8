"""What a run is: its folder, its identity, whether it is finished, and how it is found again."""
