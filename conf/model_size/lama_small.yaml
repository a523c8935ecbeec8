width: 16
blocks: 4
