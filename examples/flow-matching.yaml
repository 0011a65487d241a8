# The recipe of flow_matching.py. Run it from this directory, so that the class can be imported.
extends: mmnist-simvp-small
model:
  family: flow_matching:FlowMatching
train:
  ema_decay: 0.99
  stages:
    deterministic: {steps: 1000, batch_size: 8, schedule: onecycle, learning_rate: 3e-3}
