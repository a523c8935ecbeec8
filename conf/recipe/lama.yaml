# @package _global_
# LaMa, section 2.2.
defaults:
  - /discriminator@_global_.discriminator: pix2pixhd
  - /adversarial@_global_.adversarial: hole_non_saturating

steps: 1000000
batch_size: 30  # the total over all devices; on 4 or 8 of them, use 32
composited: false
clip_norm: 1.0
adversarial: {weight: 10.0, r1_gamma: 0.002, r1_every: 1, r1_of: sum}  # the penalty's weight is half of r1_gamma
losses:
  l1: {weight: 10.0, _target_: inpaintlab.losses.KnownL1}
  feature_matching: {weight: 100.0, _target_: inpaintlab.losses.FeatureMatching, squared: true}
  perceptual:
    weight: 30.0
    _target_: inpaintlab.losses.Perceptual
    network: resnet50_dilated  # trained on ImageNet; ablation=lama_ade20k takes the paper's
    layers: {layer1: 0.016, layer2: 0.0033, layer3: 0.0047, layer4: 0.067}  # 0.03 over each one's mean square
    squared: true
optimizer: {_target_: torch.optim.Adam, lr: 1.0e-3, betas: [0.9, 0.999], fused: true}
discriminator_optimizer: {_target_: null, lr: 1.0e-4}  # what differs from `optimizer`
