"""Helpers that run the training loop in the test process."""

import torch
from framecast.core.events import Metrics
from framecast.train.checkpoints import find_latest_checkpoint
from framecast.train.loop import train

CPU = torch.device("cpu")


def run_training(job, stop_at=None):
    events = []

    def report(event):
        if isinstance(event, Metrics):
            if (event.stage, event.step) == stop_at:
                raise KeyboardInterrupt
            events.append(event)

    train(job, CPU, report)
    return events


def load_stage_weights(job, stage):
    return find_latest_checkpoint(job.checkpoints, [stage]).load().weights
