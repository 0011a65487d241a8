# A SimVP that learns Moving MNIST in minutes on a CPU.
extends: parts/mmnist-small.yaml
model: {family: simvp, width: 16, translator_width: 64, translator_depth: 4}
train:
  stages:
    deterministic: {steps: 500, batch_size: 4}
