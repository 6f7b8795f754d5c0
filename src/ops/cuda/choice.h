#pragma once

// Which tensors go to the CUDA kernels.

#include <ATen/core/Tensor.h>

#include <string>

namespace depthroute::ops::cuda {

class Backend;

// True on a GPU that can run them. Also on `meta`, where a launch does nothing and all else happens as on a GPU.
bool has_kernels_for(const at::Tensor& tensor);

// Whether the tensor's matmuls, attention, loss and AdamW go to ATen, in the way that suits a GPU. They do wherever
// the CPU kernels do not serve, with or without our CUDA kernels.
bool prefers_aten(const at::Tensor& tensor);

// Why this GPU runs the plain twins in place of the kernels, or nothing if it does not.
std::string obstacle(at::Device device);

// Such as "NVIDIA H100 80GB HBM3", if the kernels can ask, and otherwise "cuda:0".
std::string device_name(at::Device device);

// Null on `meta`, and where there are no kernels.
const Backend* backend_for(at::Device device);
// The current stream, as the backend takes it.
void* stream_of(at::Device device);

// For tests: from now on, CPU tensors take the GPU's path, and this runs their kernels. Null ends that.
void emulate_with(const Backend* backend);

}  // namespace depthroute::ops::cuda
