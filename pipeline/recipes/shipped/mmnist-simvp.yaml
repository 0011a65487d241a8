# SimVP with gSTA at OpenSTL's size on Moving MNIST. Set data.input.
extends: parts/mmnist-openstl.yaml
model: {family: simvp}
train:
  stages:
    deterministic: {steps: 125000}
