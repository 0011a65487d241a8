"""`python -m framecast.models.shipped MODEL NAME` adds a trained model to the shipped ones, in half precision."""

import json
import sys
from pathlib import Path

from ..serialization import CONFIG, read_network, serialize_network

model, directory = Path(sys.argv[1]), Path(__file__).with_name(sys.argv[2])
network, origin = read_network(model), json.loads((model / CONFIG).read_bytes())["origin"]
for weight in network.parameters():
    weight.data = weight.data.half()
directory.mkdir(exist_ok=True)
for name, content in serialize_network(network, origin).items():
    (directory / name).write_bytes(content)
