# SimVP with gSTA at OpenSTL's size on KTH, 10 frames to 20. Set data.input.
extends: parts/kth-openstl.yaml
model: {family: simvp, halvings: 1, translator_width: 256, translator_depth: 6, stochastic_depth: 0.2}
train:
  stages:
    deterministic: {steps: 32500}
