_target_: parts.Critic
answer: features
norm: false
pretrained: false
