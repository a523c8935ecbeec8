_target_: inpaintlab.masks.Mixture
regimes: [large, small]  # any names in this folder
weights: null  # null weighs them equally
root: null  # for a regime that reads files
hole: null  # these five are for the regime `folder`
labels: null
paired: null
pair: null
merge: null
band: null
