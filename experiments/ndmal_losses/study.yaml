question: What does each of NDMAL's four loss terms add?
overrides:
  - model=ndmal
  - dataset=celebahq
  - dataset.root=${oc.env:CELEBAHQ}
  - dataset.split=ndmal
  - mask=nvidia_train
  - mask.root=${oc.env:NVIDIA_MASKS}
  - protocol=ndmal
  - protocol.mask_root=${oc.env:NVIDIA_MASKS}
grids:
  - sweep: ["ablation=none,no_l1,no_adversarial,no_edge,no_perceptual", "seed=0,1,2"]
