_target_: inpaintlab.data.celebahq.celebahq
root: ???
split: mswtn  # 27,007 / 2,993; ndmal is 28,000 / 2,000
val_list: null
