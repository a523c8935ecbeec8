_target_: parts.Net
answer: plain
norm: false
outputs: 3
