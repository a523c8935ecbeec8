question: What do the multi-scale windows, MW-PSA and the selective mask update each add? (MSWTN, Tables 2 and 3)
overrides: [model=mswtn, dataset=celebahq, "dataset.root=${oc.env:CELEBAHQ}", mask=large, protocol=mswtn]
grids:
  - sweep: ["ablation=none,mswtn_single_window,mswtn_no_psa,mswtn_no_smu", "seed=0,1,2"]
paper: [mswtn_table2, mswtn_table3]
