# The paper's perceptual loss. It needs pretrained.resnet50_ade20k=FILE.
losses:
  perceptual:
    network: resnet50_ade20k
    layers: {layer1: 1.0, layer2: 1.0, layer3: 1.0, layer4: 1.0}
