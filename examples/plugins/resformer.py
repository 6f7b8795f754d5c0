"""The built-in `resformer`, as a plugin: --plugin examples/plugins/resformer.py --variant my-resformer:learn=true"""

from types import SimpleNamespace

import torch
from torch import Tensor

import depthroute


@depthroute.pathway("my-resformer")
class ResFormer(depthroute.AttentionPathway):
    """attention reads a mix of the first layer's values and its own"""

    def __init__(self, config: SimpleNamespace, first: float = 0.5, own: float = 0.5, learn: bool = False) -> None:
        super().__init__()
        mix = torch.tensor([first, own]).repeat(config.num_hidden_layers - 1, 1)
        self.mix = torch.nn.Parameter(mix, requires_grad=learn)

    def forward(
        self, layer: int, queries: list[Tensor], keys: list[Tensor], values: list[Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        if layer == 0:
            return queries[0], keys[0], values[0]
        return queries[-1], keys[-1], depthroute.ops.weighted_sum([values[0], values[-1]], self.mix[layer - 1])
