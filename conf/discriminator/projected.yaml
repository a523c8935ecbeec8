_target_: inpaintlab.discriminators.Projected
network: resnet18
layers: [stem, layer1, layer2]
width: 32
