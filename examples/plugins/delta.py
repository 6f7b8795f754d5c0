"""The built-in `delta`, as a plugin: depthroute train --plugin examples/plugins/delta.py --variant my-delta …"""

from types import SimpleNamespace

import torch
from torch import Tensor

import depthroute


@depthroute.pathway("my-delta")
class Delta(depthroute.StreamPathway):
    """each sublayer adds a softmax-weighted readout of the earlier outputs to its input"""

    def __init__(self, config: SimpleNamespace) -> None:
        super().__init__()
        shape = (2 * config.num_hidden_layers, config.hidden_size)
        self.query = torch.nn.Parameter(torch.zeros(shape))
        self.gain = torch.nn.Parameter(torch.ones(shape))
        self.eps = config.rms_norm_eps

    def forward(self, sublayer: int, stream: Tensor, outputs: list[Tensor]) -> Tensor:
        if sublayer == 0:
            return stream
        readout, _ = depthroute.ops.depth_attention(outputs, self.query[sublayer] * self.gain[sublayer], self.eps)
        return stream + readout
