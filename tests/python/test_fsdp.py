import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from depthroute.hf._sharding import default_device_type


def test_two_sharded_ranks_follow_one_whole_model(fixtures):
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    script = [Path(__file__).with_name("fsdp_rank.py"), fixtures / "conformance" / "transformers-qwen3"]
    result = subprocess.run([*launch, *script], capture_output=True, text=True, timeout=600, check=False)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("agrees") == 2


@pytest.mark.parametrize("accelerator", ["cpu", "cuda"])
def test_the_mesh_follows_a_bare_init_process_group(monkeypatch, accelerator):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group(store=dist.HashStore(), rank=0, world_size=1)
    try:
        # What torch records for such a group on a machine with that accelerator.
        monkeypatch.setattr(torch._C, "_get_accelerator", lambda: torch.device(accelerator))
        config = dist.distributed_c10d.BackendConfig(dist.get_backend())
        dist.distributed_c10d._world.pg_backend_config[dist.group.WORLD] = str(config)
        assert default_device_type() == accelerator
    finally:
        dist.destroy_process_group()
