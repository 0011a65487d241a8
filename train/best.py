"""A stage's weights with the best validation score, for `RUN@best` and `train.keep=best`."""

import json
from collections.abc import Mapping
from contextlib import suppress
from statistics import fmean
from typing import NamedTuple

from safetensors.torch import save
from torch import Tensor
from upath import UPath

from ..core.errors import UserError
from ..core.storage import write_bytes
from ..models.serialization import copy_tensors_to_cpu
from ..models.snapshots import CorruptFileError, compute_checksum, read_metadata, read_tensors


class BestSnapshot(NamedTuple):
    location: UPath

    def update_if_better(
        self, weights: Mapping[str, Tensor], step: int, scores: Mapping[str, float], **metadata: str
    ) -> None:
        """Save `weights` if their mean PSNR is the highest so far, and no task's PSNR is below its value at step 0."""
        psnrs = [score for name, score in scores.items() if name.endswith("/model/psnr/mean")]
        best_record = self.read_record()
        min_psnrs = best_record["floors"] if best_record else psnrs if step == 0 else [0.0] * len(psnrs)
        if not best_record or (
            fmean(psnrs) > best_record["psnr"] and all(map(float.__ge__, psnrs, min_psnrs, strict=False))
        ):
            tensors = copy_tensors_to_cpu(weights)
            record = json.dumps({"step": step, "psnr": fmean(psnrs), "floors": min_psnrs})
            metadata |= {"record": record, "step": str(step), "crc32c": compute_checksum(tensors, step)}
            write_bytes(self.location, save(tensors, metadata))

    def read_record(self) -> dict:
        with suppress(FileNotFoundError, CorruptFileError):  # the next validation then overwrites the file
            return json.loads(read_metadata(self.location)["record"])
        return {}

    def read_weights(self) -> dict[str, Tensor]:
        try:
            return read_tensors(self.location)[0]
        except CorruptFileError:
            message = f"{self.location} is damaged. Restore it, or delete it and increase the stage's steps."
            raise UserError(message) from None
