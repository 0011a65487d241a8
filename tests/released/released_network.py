"""The class that the stored run `format-2-custom.zip` names."""

from torch import nn


class Net(nn.Module):
    def __init__(self, frame, width):
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(frame[2], width, 3, padding=1), nn.BatchNorm2d(width), nn.Tanh())
        self.decoder = nn.Conv2d(width, frame[2], 3, padding=1)

    def forward(self, context, times, target_times):
        velocity = 0.1 * self.decoder(self.encoder(context.mean(1)))
        return context[:, -1:] + velocity[:, None] * (target_times - times[:, -1:])[..., None, None, None]
