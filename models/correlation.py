"""Cross-correlation of whole images, at every offset."""

import torch
from torch import Tensor


def cross_correlate(first_NHW: Tensor, second_NHW: Tensor) -> Tensor:
    """`[N,2H,2W]`, with zero padding. The offset 0 is at `[H,W]`."""
    if torch.compiler.is_exporting():
        return cross_correlate_by_matrices(first_NHW, second_NHW)
    padded_size = [2 * side for side in first_NHW.shape[1:]]
    first, second = torch.fft.rfft2(torch.stack([first_NHW, second_NHW]), padded_size)
    return torch.fft.fftshift(torch.fft.irfft2(first.conj() * second, padded_size), (1, 2))


def cross_correlate_by_matrices(first_NHW: Tensor, second_NHW: Tensor) -> Tensor:
    """`cross_correlate` by real matrix products, since TensorRT has no FFT and no complex numbers.

    A complex tensor is a pair of its real and imaginary parts.
    """

    def transform(real: Tensor, imaginary: Tensor, size: int, is_inverse: bool) -> tuple[Tensor, Tensor]:
        """The DFT of length `size` along the last axis, which is then swapped with the one before it."""
        inputs_I, outputs_O = (torch.arange(count, device=real.device).float() for count in (real.shape[-1], size))
        outputs_O = size // 2 - outputs_O if is_inverse else outputs_O  # conjugates, and centres the offset 0
        angles_IO = inputs_I[:, None] * outputs_O * (-2 * torch.pi / size)
        cosines_IO, sines_IO = angles_IO.cos(), angles_IO.sin()
        return (real @ cosines_IO - imaginary @ sines_IO).mT, (real @ sines_IO + imaginary @ cosines_IO).mT

    height, width = (2 * side for side in first_NHW.shape[1:])
    images_2NHW = torch.stack([first_NHW, second_NHW])
    real, imaginary = transform(*transform(images_2NHW, 0 * images_2NHW, width, False), height, False)
    product = real[0] * real[1] + imaginary[0] * imaginary[1], real[0] * imaginary[1] - imaginary[0] * real[1]
    return transform(*transform(*product, width, True), height, True)[0] / (height * width)
