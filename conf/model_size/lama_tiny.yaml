width: 4
blocks: 1
