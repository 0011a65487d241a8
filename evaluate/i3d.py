"""The Inception I3D of Carreira and Zisserman (2017), whose Kinetics-400 logits are FVD's features.

The modules have the names that their weights have in `i3d_torchscript.pt`.
"""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Size = tuple[int, int, int]  # time, height, width


def pad_same(x_BCTHW: Tensor, kernel_size: Size, stride: Size) -> Tensor:
    """TensorFlow's SAME padding: the output has ceil(length / stride) elements, and an odd zero goes at the end."""
    padding = []
    for length, kernel, step in zip(x_BCTHW.shape[2:], kernel_size, stride, strict=True):
        total = max(kernel - (length % step or step), 0)
        padding = [total // 2, total - total // 2, *padding]
    return F.pad(x_BCTHW, padding)


class ConvBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, stride: int = 1) -> None:
        super().__init__()
        self.kernel_size, self.stride = (kernel_size, kernel_size, kernel_size), (stride, stride, stride)
        padding = "same" if stride == 1 else "valid"  # torch has no "same" for a strided convolution
        self.conv3d = nn.Conv3d(in_channels, out_channels, kernel_size, stride, padding, bias=False)
        self.batch3d = nn.BatchNorm3d(out_channels, eps=1e-3)

    def forward(self, x_BCTHW: Tensor) -> Tensor:
        if self.conv3d.padding == "valid":
            x_BCTHW = pad_same(x_BCTHW, self.kernel_size, self.stride)
        return self.batch3d(self.conv3d(x_BCTHW)).relu_()


class MaxPool(nn.Module):
    """Its input follows a ReLU, so the zero padding never exceeds a real value."""

    def __init__(self, kernel_size: Size, stride: Size) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, stride

    def forward(self, x_BCTHW: Tensor) -> Tensor:
        return F.max_pool3d(pad_same(x_BCTHW, self.kernel_size, self.stride), self.kernel_size, self.stride)


class InceptionBlock(nn.Module):
    """Each argument after `in_channels` has the output channels of one branch's convolutions."""

    def __init__(
        self, in_channels: int, pointwise: int, wide: tuple[int, int], narrow: tuple[int, int], pooled: int
    ) -> None:
        super().__init__()
        self.branch_0 = ConvBlock(in_channels, pointwise, 1)
        self.branch_1 = nn.Sequential(ConvBlock(in_channels, wide[0], 1), ConvBlock(*wide, 3))
        self.branch_2 = nn.Sequential(ConvBlock(in_channels, narrow[0], 1), ConvBlock(*narrow, 3))
        self.branch_3 = nn.Sequential(nn.MaxPool3d(3, stride=1, padding=1), ConvBlock(in_channels, pooled, 1))

    def forward(self, x_BCTHW: Tensor) -> Tensor:
        return torch.cat([branch(x_BCTHW) for branch in self.children()], 1)


class I3d(nn.Sequential):
    """From clips `[B,3,T,224,224]` in [-1,1], with T >= 9, to logits `[B,400]`."""

    def __init__(self) -> None:
        layers: OrderedDict[str, nn.Module] = OrderedDict(
            conv3d_1a_7x7=ConvBlock(3, 64, 7, stride=2),
            pool_2a=MaxPool((1, 3, 3), (1, 2, 2)),
            conv3d_2b_1x1=ConvBlock(64, 64, 1),
            conv3d_2c_3x3=ConvBlock(64, 192, 3),
            pool_3a=MaxPool((1, 3, 3), (1, 2, 2)),
            mixed_3b=InceptionBlock(192, 64, (96, 128), (16, 32), 32),
            mixed_3c=InceptionBlock(256, 128, (128, 192), (32, 96), 64),
            pool_4a=MaxPool((3, 3, 3), (2, 2, 2)),
            mixed_4b=InceptionBlock(480, 192, (96, 208), (16, 48), 64),
            mixed_4c=InceptionBlock(512, 160, (112, 224), (24, 64), 64),
            mixed_4d=InceptionBlock(512, 128, (128, 256), (24, 64), 64),
            mixed_4e=InceptionBlock(512, 112, (144, 288), (32, 64), 64),
            mixed_4f=InceptionBlock(528, 256, (160, 320), (32, 128), 128),
            pool_5a=MaxPool((2, 2, 2), (2, 2, 2)),
            mixed_5b=InceptionBlock(832, 256, (160, 320), (32, 128), 128),
            mixed_5c=InceptionBlock(832, 384, (192, 384), (48, 128), 128),
            average_pool=nn.AvgPool3d((2, 7, 7), stride=1),
            conv3d_0c_1x1=nn.Sequential(OrderedDict[str, nn.Module](conv3d=nn.Conv3d(1024, 400, 1))),
            time_average=nn.AdaptiveAvgPool3d(1),
            flatten=nn.Flatten(),
        )
        super().__init__(layers)
