_target_: inpaintlab.masks.Mixture
regimes: [large, small]  # any names in this folder
weights: null  # null weighs them equally
root: null  # for a regime that reads files
hole: null  # white or black, for the regime `folder`
paired: null  # true gives each image its own mask from `folder`
band: null
