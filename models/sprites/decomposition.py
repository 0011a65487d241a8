"""Layer decomposition, without parameters: frames as a sum of constant images, each on its own trajectory.

No sprite is brighter than a frame, so the minimum over frames that are aligned on one sprite is an initial estimate
of it (Szeliski, Avidan and Anandan, 2000). Alternating least squares then refines the images and the trajectories.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..filters import compute_laplacian
from ..layers import disable_autocast

_MAX_RELATIVE_ERROR = 0.05  # the largest squared error of a patch, over the largest temporal variance of a patch
_SEARCH_ITERATIONS, _SUBPIXEL_ITERATIONS = 3, 3
_OVERRELAXATION = 1.5  # each sprite's update is partly undone by the other sprites' updates
_SATURATION_LEVEL = 0.995  # a brighter pixel is only a lower bound on the sum of the sprites
_PATCH_SIDE = 8


class Decomposition(NamedTuple):
    sprites_BLCHW: Tensor
    positions_BLT2: Tensor  # of each sprite's centroid
    is_accurate_B: Tensor  # whether the sprites reconstruct the frames, and there are more frames than sprites

    def render_frames(self, positions_BLU2: Tensor) -> Tensor:
        """`[B,U,C,H,W]`. If the decomposition is of one clip, B may count samples."""
        shifts_BLU2 = positions_BLU2 - _compute_centroids(self.sprites_BLCHW)
        return shift_images(self.sprites_BLCHW[:, :, None], shifts_BLU2).sum(1)


def shift_images(images_CHW: Tensor, shifts_2: Tensor) -> Tensor:
    """Bicubic, with zero padding. Leading axes broadcast. Two matrix products are faster than `grid_sample`."""

    def build_shift_matrix(shift: Tensor, side: int) -> Tensor:
        x = (torch.arange(1 - side, side, device=shift.device) + shift[..., None, None]).abs()
        kernel = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2) * (x < 2)
        return kernel.unfold(-1, side, 1).flip(-2)

    height, width = images_CHW.shape[-2:]
    with disable_autocast(images_CHW):
        return (
            build_shift_matrix(shifts_2[..., 1], height) @ images_CHW @ build_shift_matrix(shifts_2[..., 0], width).mT
        )


@torch.no_grad()
def decompose_frames(frames_BTCHW: Tensor, sprite_count: int) -> Decomposition:
    with disable_autocast(frames_BTCHW):
        sprites_BLCHW, shifts_BLT2, relative_error_B = _fit_sprites(frames_BTCHW.contiguous(), sprite_count)
    is_accurate_B = (relative_error_B < _MAX_RELATIVE_ERROR) & (frames_BTCHW.shape[1] > sprite_count)
    return Decomposition(sprites_BLCHW, shifts_BLT2 + _compute_centroids(sprites_BLCHW), is_accurate_B)


def _compute_centroids(sprites_BLCHW: Tensor) -> Tensor:
    """`[B,L,1,2]`."""
    mass_BLHW = sprites_BLCHW.sum(2) + 1e-9
    marginals = mass_BLHW.sum(2), mass_BLHW.sum(3)
    means = [(mass * torch.arange(mass.shape[2], device=mass.device)).sum(2) / mass.sum(2) for mass in marginals]
    return torch.stack(means, -1)[:, :, None] + 0.5


def _fit_sprites(frames_BTCHW: Tensor, sprite_count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The sprites `[B,L,C,H,W]`, their shifts `[B,L,T,2]`, and each clip's relative error."""
    sprites, shifts, rendered, remainder_BTCHW = [], [], [], frames_BTCHW
    for _ in range(sprite_count):
        shifts.append(_track_dominant_sprite(remainder_BTCHW))
        sprites.append(shift_images(remainder_BTCHW, -shifts[-1]).amin(1, keepdim=True).clamp(min=0))
        rendered.append(shift_images(sprites[-1], shifts[-1]))
        remainder_BTCHW = (remainder_BTCHW - rendered[-1]).clamp(min=0)
    min_residual_BTCHW = torch.where(frames_BTCHW < _SATURATION_LEVEL, -torch.inf, 0)

    def compute_residual() -> Tensor:
        return (frames_BTCHW - sum(rendered[1:], rendered[0])).clamp_(min=min_residual_BTCHW)

    for iteration in range(_SEARCH_ITERATIONS + _SUBPIXEL_ITERATIONS):
        for index in range(sprite_count):
            if iteration < _SEARCH_ITERATIONS:
                shifts[index] = _locate_sprite(sprites[index], torch.fft.rfft2(compute_residual() + rendered[index]))
            else:
                shifts[index] = shifts[index] + _compute_gauss_newton_step(rendered[index], compute_residual())
            rendered[index] = shift_images(sprites[index], shifts[index])
            update_B1CHW = shift_images(compute_residual(), -shifts[index]).mean(1, keepdim=True)
            sprites[index] = (sprites[index] + _OVERRELAXATION * update_B1CHW).clamp(min=0)
            rendered[index] = shift_images(sprites[index], shifts[index])
    variance_B = _compute_max_patch_energy(frames_BTCHW - frames_BTCHW.mean(1, keepdim=True))
    return torch.cat(sprites, 1), torch.stack(shifts, 1), _compute_max_patch_energy(compute_residual()) / variance_B


def _track_dominant_sprite(frames_BTCHW: Tensor) -> Tensor:
    """Its shifts, `[B,T,2]`. The running minimum removes from the template whatever moves differently."""
    spectra_BTCHW, template_B1CHW = torch.fft.rfft2(frames_BTCHW), frames_BTCHW[:, :1]
    for frame_B1CHW, spectrum_B1CHW in zip(frames_BTCHW.split(1, 1)[1:], spectra_BTCHW.split(1, 1)[1:], strict=True):
        aligned_B1CHW = shift_images(frame_B1CHW, -_locate_sprite(template_B1CHW, spectrum_B1CHW))
        template_B1CHW = torch.minimum(template_B1CHW, aligned_B1CHW.clamp(min=0))
    return _locate_sprite(template_B1CHW, spectra_BTCHW)


def _locate_sprite(sprite_B1CHW: Tensor, spectra_BTCHW: Tensor) -> Tensor:
    """`[B,T,2]`: the peak of the cross-correlation of the sprite's Laplacian with each frame, by a parabolic fit."""
    height, width = sprite_B1CHW.shape[3:]
    spectrum_B1CHW = torch.fft.rfft2(4 * compute_laplacian(sprite_B1CHW))
    correlation_BTP = torch.fft.irfft2((spectrum_B1CHW.conj() * spectra_BTCHW).sum(2), (height, width)).flatten(2)
    peak_index_BT1, offsets = correlation_BTP.argmax(2, keepdim=True), torch.arange(-1, 2, device=sprite_B1CHW.device)
    x, y = peak_index_BT1 % width, peak_index_BT1 // width
    neighbour_indices = y * width + (x + offsets) % width, (y + offsets) % height * width + x
    before, peak, after = torch.stack([correlation_BTP.gather(2, index) for index in neighbour_indices], 2).unbind(3)
    integer_BT2 = torch.cat([(x + width // 2) % width - width // 2, (y + height // 2) % height - height // 2], 2)
    return integer_BT2 + (before - after) / (2 * (before + after - 2 * peak).clamp(max=-1e-9))


def _compute_gauss_newton_step(rendered_BTCHW: Tensor, residual_BTCHW: Tensor) -> Tensor:
    """`[B,T,2]`, within one pixel. It removes the correlation peak's bias towards integer shifts."""
    padded_BTCHW = F.pad(rendered_BTCHW, (1, 1, 1, 1, 0, 0), "replicate")
    gradients = (
        padded_BTCHW[..., 1:-1, :-2] - padded_BTCHW[..., 1:-1, 2:],
        padded_BTCHW[..., :-2, 1:-1] - padded_BTCHW[..., 2:, 1:-1],
    )
    jacobian_BT2P = torch.stack(gradients, 2).flatten(3) / 2
    hessian_BT22 = jacobian_BT2P @ jacobian_BT2P.mT + 1e-3 * torch.eye(2, device=jacobian_BT2P.device)
    step_BT21 = torch.linalg.solve_ex(hessian_BT22, jacobian_BT2P @ residual_BTCHW.flatten(2)[..., None])[0]
    return 0.8 * step_BT21[..., 0].nan_to_num().clamp(-1, 1)


def _compute_max_patch_energy(x_BTCHW: Tensor) -> Tensor:
    return F.avg_pool2d(x_BTCHW.square().mean(2), _PATCH_SIDE, ceil_mode=True).amax((1, 2, 3)) + 1e-8
