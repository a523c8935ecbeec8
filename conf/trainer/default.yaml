# Arguments of Lightning's Trainer; null leaves each as a run needs it. The others are refused, with the reason.
profiler: null  # simple, advanced, pytorch, or a part with a _target_
fast_dev_run: null  # true, or a number of steps; nothing is saved
detect_anomaly: null
max_time: null  # DD:HH:MM:SS over all starts, after which the run is tested; lift it to go on
benchmark: null
num_sanity_val_steps: null  # by default the whole validation, which gives the scores of step 0
enable_progress_bar: null
enable_model_summary: null
