# Its authors allow non-commercial use only (CC BY-NC 4.0): see docs/fast.md.
defaults:
  - grain
  - _self_

prior: facebook/vit-mae-base  # a repository on the Hub, or a folder
