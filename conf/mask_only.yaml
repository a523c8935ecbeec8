defaults:
  - mask: large
