question: What do nesting and deformable convolution each add? (NDMAL, Table 1)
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
  - sweep: ["ablation=none,ndmal_self_encoder,ndmal_self_decoder,ndmal_no_deform,ndmal_no_nested", "seed=0,1,2"]
paper: [ndmal_table1]
