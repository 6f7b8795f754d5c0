"""FSDP2. The stream reads every layer's query before the first layer runs, so those cannot wait for their layer."""

from typing import TYPE_CHECKING, Any

import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, distribute_tensor

if TYPE_CHECKING:
    from ._model import DepthrouteForCausalLM


def whole(tensor: Tensor) -> Tensor:
    """A pathway's tensor in full. If FSDP does not hold it at this moment, its gradient is averaged here."""
    if not isinstance(tensor, DTensor):
        return tensor
    return tensor.full_tensor(grad_placements=[Partial("avg")] * tensor.device_mesh.ndim)


def default_device_type() -> str:
    """After a bare `init_process_group()`, `get_backend()` is "undefined", and only the config names NCCL."""
    return "cuda" if "cuda:nccl" in dist.get_backend_config() else "cpu"


def fully_shard(model: "DepthrouteForCausalLM", mesh: DeviceMesh | None = None, **options: Any) -> None:
    """torch's `fully_shard`, with its options, on each layer and the model. The pathways' tensors stay whole."""
    if mesh is None:
        mesh = init_device_mesh(default_device_type(), (dist.get_world_size(),))
    replicated = set()
    for name in (*model.pathway_tensors["stream"], *model.pathway_tensors["attention"]):
        path, _, attribute = name.rpartition(".")
        old = model.get_parameter(name)
        new = nn.Parameter(distribute_tensor(old.detach(), mesh, [Replicate()] * mesh.ndim), old.requires_grad)
        model.get_submodule(path).register_parameter(attribute, new)
        replicated.add(new)
    for module in (*model.get_submodule(model.layout.layers).children(), model):
        fsdp.fully_shard(module, mesh=mesh, ignored_params=replicated, **options)
