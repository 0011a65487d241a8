# ConvLSTM at OpenSTL's size on Moving MNIST. Set data.input.
extends: parts/mmnist-openstl.yaml
model: {family: convlstm}
train:
  stages:
    deterministic: {steps: 125000}
