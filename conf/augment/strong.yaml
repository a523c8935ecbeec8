defaults:
  - geometric
  - color
