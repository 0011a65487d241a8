# ConvLSTM at OpenSTL's size on KTH, 10 frames to 20. Set data.input.
extends: parts/kth-openstl.yaml
model: {family: convlstm, patch_size: 2}
train:
  stages:
    deterministic: {steps: 32500}
