"""The loader's synthetic scenes and varied sampling."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from framecast.core.clips import Clips
from framecast.core.errors import UserError
from framecast.evaluate.tasks import Task, parse_task
from framecast.models.resampling import resize_bilinear
from framecast.models.warp.warping import backward_warp
from framecast.pipeline.recipes.recipe import load_recipe
from framecast.train.augmentation import SpatialAugmentation
from framecast.train.loader import Loader
from framecast.train.masks import parse_mask
from helpers import generate_pan, write_segments

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    segments = [generate_pan(12, 72, 100, 3), generate_pan(8, 96, 100, 3)]
    return Clips(write_segments(tmp_path_factory.mktemp("scenes"), segments), "train")


def test_the_ground_truth_flow_warps_each_context_frame_onto_every_other_frame(clips):
    loader = Loader(
        clips,
        [[parse_task("sparse-1")]],
        16,
        None,
        1,
        SpatialAugmentation(crop=(64, 96)),
        [0],
        slice(None),
        synthetic=1,
    )
    [batch] = loader.iterate_batches(range(1), CPU)
    frames_BFCHW = torch.cat([batch.context_BTHWC, batch.target_BTHWC], 1).movedim(-1, 2)

    def compute_errors(scale):
        """`[F,T]`. The median ignores pixels that are occluded in one of the two frames."""
        warped_frames = [
            backward_warp(frames_BFCHW[:, :4], scale * resize_bilinear(flow_BT2HW, (64, 96)), mode="bicubic")
            for flow_BT2HW in batch.flows_BFT2HW.unbind(1)
        ]
        return (torch.stack(warped_frames, 1) - frames_BFCHW[:, :, None]).abs().flatten(3).median(3).values.mean(0)

    is_other_frame = F.pad(torch.eye(4), (0, 0, 0, 1)) == 0
    true_flow_errors = compute_errors(1)[is_other_frame]
    assert (true_flow_errors < compute_errors(0)[is_other_frame] / 2).all() and all(
        (true_flow_errors < compute_errors(scale)[is_other_frame]).all() for scale in (0.8, 1.2)
    )
    assert (batch.target_times_BT % 1 != 0).any()


@pytest.mark.parametrize("sampling_options", [{"varied": True}, {"synthetic": 1}])
def test_batches_do_not_depend_on_the_worker_or_thread_count(clips, sampling_options):
    def read_batches(worker_slice, thread_count):
        masks, augmentation = [parse_mask("random-2-4", 7)], SpatialAugmentation(crop=(24, 24), pan=4)
        return list(
            Loader(clips, masks, 4, 2, 1, augmentation, [0], worker_slice, **sampling_options).iterate_batches(
                range(3), CPU, thread_count
            )
        )

    full_batches = read_batches(slice(None), 0)
    assert not torch.equal(full_batches[0].target_BTHWC, full_batches[1].target_BTHWC)
    for rank in (0, 1):
        for worker_batch, batch in zip(read_batches(slice(rank, None, 2), 1 + rank), full_batches, strict=True):
            torch.testing.assert_close([*worker_batch], [*batch.map_tensors(lambda x, rank=rank: x[rank::2])])


@pytest.mark.filterwarnings("ignore:.*pin_memory", "ignore:.*multi-threaded")
def test_loader_processes_read_the_same_batches_as_the_main_process(clips):
    loader = Loader(
        clips, [parse_mask("random-2-4", 7)], 4, 2, 1, SpatialAugmentation(crop=(24, 24), pan=4), [0], slice(None), True
    )
    for step, columns in zip(range(3), loader._read_in_processes(range(3), 2), strict=True):
        torch.testing.assert_close([*columns], [*loader.read(step)])


@pytest.mark.parametrize("frame_step", [1, 2])
def test_varied_clips_have_correct_times_in_both_directions(tmp_path, frame_step):
    times = np.cumsum([0, *[1, 2, 1] * 6]).tolist()
    frames = np.broadcast_to(np.uint8(times)[:, None, None, None] * 8, (19, 12, 20, 1)).copy()
    clips, augmentation = (
        Clips(write_segments(tmp_path, [frames], times), "train"),
        SpatialAugmentation(crop=(8, 8), pan=2),
    )
    batch = Loader(clips, [[parse_task("sparse-1")]], 32, None, frame_step, augmentation, [0], slice(None), True).read(
        0
    )
    levels_BT = torch.cat([batch.context_BTHWC, batch.target_BTHWC], 1)[..., 0, 0, 0].float()
    times_BT = torch.cat([batch.context_times_BT, batch.target_times_BT], 1)
    slopes_BT = (levels_BT - levels_BT[:, :1])[:, 1:] / times_BT[:, 1:] / (8 * frame_step)
    assert (slopes_BT - slopes_BT[:, 2:3]).abs().max() < 0.07 and 0.75 < slopes_BT.abs().min() < 1
    assert set(slopes_BT.sign().flatten().tolist()) == {-1, 1}


@pytest.mark.parametrize(
    ("flips", "corners"),
    [("none", {0}), ("horizontal", {0, 1}), ("vertical", {0, 2}), ("both", {0, 1, 2, 3}), ("auto", {0, 1, 2, 3})],
)
def test_varied_clips_are_flipped_only_as_the_recipe_allows(tmp_path, flips, corners):
    frames = np.zeros((4, 2, 2, 1), np.uint8)
    frames[:, 0, :, 0] = 200, 100
    clips = Clips(write_segments(tmp_path, [frames]), "train")
    augmentation = SpatialAugmentation(
        load_recipe("my-videos", [f"train.flips={flips}"]).train.resolve_flips(clips.manifest.flips)
    )
    batch = Loader(clips, [[parse_task("predict-2-1")]], 64, None, 1, augmentation, [0], slice(None), True).read(0)
    assert set(batch.target_BTHWC.flatten(1).argmax(1).tolist()) == corners
    assert (batch.target_BTHWC[:, 0, :, 0].amin((1, 2)) > 0).any() == (len(corners) == 4)  # transposed


def test_a_reconstruction_stage_never_gets_synthetic_scenes(clips):
    masks = [[Task("reconstruct", context_indices=[], targets=range(2))]]
    [batch] = Loader(clips, masks, 2, None, 1, SpatialAugmentation(), [0], slice(None), True, 1).iterate_batches(
        range(1), CPU
    )
    assert batch.flows_BFT2HW is None and batch.target_BTHWC.shape == (2, 2, 72, 100, 3)


def test_a_family_with_integer_times_rejects_synthetic_scenes():
    with pytest.raises(UserError, match=r"train\.synthetic must be 0 for sdvi, got 0\.5"):
        load_recipe("demo-sdvi", ["train.synthetic=0.5"])
    assert load_recipe("demo", ["train.synthetic=0.5"]).train.synthetic == 0.5
