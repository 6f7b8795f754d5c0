"""The checks of the CUDA kernels that need no GPU, and that each of them can fail."""

import os
import re
import subprocess
from pathlib import Path

import pytest

BUILD = Path(__file__).resolve().parents[2] / "build"
SANITIZED_TESTS = "*.EveryKernel/emulated*:*.MoreSourcesThanALaunchCarries/emulated_BFloat16"
ONE_TEST = "*CudaKernels.EveryKernel/emulated_BFloat16"
# With at most 32 registers for each thread, 64 running sums cannot stay in them.
SPILLING_KERNEL = """
__global__ void __launch_bounds__(1024, 2) crowded(const float* input, float* output, int count) {
  float sums[SUMS] = {};
  for (int i = 0; i < count; ++i) {
#pragma unroll
    for (int j = 0; j < SUMS; ++j) sums[j] = sums[j] * input[i] + input[i + j + threadIdx.x];
  }
#pragma unroll
  for (int j = 0; j < SUMS; ++j) output[j * 1024 + threadIdx.x] = sums[j];
}
"""


def run_kernel_tests(program, tests, fault=""):
    command = [BUILD / program, f"--gtest_filter={tests}"]
    # torch never frees its registries.
    environment = os.environ | {"DEPTHROUTE_FAULT": fault, "ASAN_OPTIONS": "detect_leaks=0"}
    environment |= {"TSAN_OPTIONS": "halt_on_error=1", "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if "ThreadSanitizer: unexpected memory mapping" in result.stderr:
        pytest.skip("this compiler's thread sanitizer needs vm.mmap_rnd_bits of 28 or less")
    return result


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_the_sanitizers_find_nothing(sanitizer):
    result = run_kernel_tests(f"test_cuda_{sanitizer}", SANITIZED_TESTS)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "[  PASSED  ] 7 tests" in result.stdout


@pytest.mark.parametrize(
    ("program", "fault", "finding"),
    [
        ("test_cuda", "shuffle", "off by"),
        ("test_cuda_address", "overrun", "AddressSanitizer: heap-buffer-overflow"),
        ("test_cuda_thread", "barrier", "ThreadSanitizer: data race"),
    ],
)
def test_a_planted_fault_is_found(program, fault, finding):
    result = run_kernel_tests(program, ONE_TEST, fault)
    assert result.returncode != 0
    assert finding in result.stdout + result.stderr


def test_a_register_spill_fails_the_build(tmp_path):
    recorded = BUILD / "nvcc-command.txt"
    if not recorded.exists():
        pytest.skip("the build found no nvcc")
    command = recorded.read_text().splitlines()
    assert {"80", "90"} <= set(re.findall(r"code=sm_(\d+)", " ".join(command)))
    (tmp_path / "crowded.cu").write_text(SPILLING_KERNEL)

    def compile_with(sums):
        words = [*command, f"-DSUMS={sums}", "-fatbin", "crowded.cu"]
        return subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert compile_with(2).returncode == 0
    spilled = compile_with(64)
    assert "Registers are spilled" in spilled.stderr
    # Beside a CUDA torch it is only a warning, since a user's nvcc may allot registers otherwise.
    assert (spilled.returncode != 0) == ("libtorch_cuda.so" not in (BUILD / "CMakeCache.txt").read_text())
