"""A model directory that is not loaded yet, and its transfer to another node."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .custom_class import CustomClass
from .serialization import CONFIG, WEIGHTS, compute_file_sha256, read_network, read_spec
from .spec import ModelSpec

if TYPE_CHECKING:
    from .model import Model


@dataclass(frozen=True)
class SavedModel:
    directory: Path
    code: CustomClass | None = None  # the network's class, for a custom model

    @property
    def spec(self) -> ModelSpec:
        return read_spec(self.directory)

    @property
    def checksums(self) -> dict[str, str]:
        return {Path(name).stem: compute_file_sha256(self.directory / name) for name in (WEIGHTS, CONFIG)}

    @property
    def description(self) -> str:
        spec, origin = self.spec, json.loads((self.directory / CONFIG).read_bytes()).get("origin", {})
        history = {
            "steps": f"trained for {sum(origin.get('steps', {}).values()):,} steps",
            "stopped": f"unfinished, at step {origin.get('stopped')} of that stage",
            **{
                key: f"with the weights of step {origin.get(key)}, which validated best"
                for key in ("best", "kept_step")
            },
        }
        phrases = (phrase for key, phrase in history.items() if key in origin)
        return ", ".join([f"{spec.settings.family} for {spec.frame_description}", spec.stage, *phrases])

    def load(self, device: str, precision: str) -> Model:
        from .model import Model

        return Model(read_network(self.directory, self.code or False), device, precision)

    def pack(self) -> PackedModel:
        return PackedModel({name: (self.directory / name).read_bytes() for name in (CONFIG, WEIGHTS)}, self.code)


class PackedModel(NamedTuple):
    """A model's files in memory, for a worker that may not see its directory."""

    files: dict[str, bytes]
    code: CustomClass | None

    @contextmanager
    def unpack(self) -> Iterator[SavedModel]:
        with tempfile.TemporaryDirectory() as directory:
            for name, content in self.files.items():
                Path(directory, name).write_bytes(content)
            yield SavedModel(Path(directory), self.code)

    def load(self, device: str, precision: str) -> Model:
        with self.unpack() as saved_model:
            return saved_model.load(device, precision)
