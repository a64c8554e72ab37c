// These few headers compile several times faster than <torch/extension.h>.
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

cudaError_t launch_row_sums(const float* x, float* sums, long rows, long columns, cudaStream_t stream);

static at::Tensor row_sums(const at::Tensor& x) {
  TORCH_CHECK(x.dim() == 2 && x.scalar_type() == at::kFloat, "x must be a float32 matrix");
  const c10::cuda::CUDAGuard guard(x.device());
  const at::Tensor dense = x.contiguous();
  at::Tensor sums = at::empty({x.size(0)}, x.options());
  if (sums.numel() > 0) {
    C10_CUDA_CHECK(launch_row_sums(dense.const_data_ptr<float>(), sums.mutable_data_ptr<float>(), x.size(0), x.size(1),
                                   c10::cuda::getCurrentCUDAStream()));
  }
  return sums;
}

TORCH_LIBRARY(warp_sum, library) { library.def("row_sums(Tensor x) -> Tensor"); }
TORCH_LIBRARY_IMPL(warp_sum, CUDA, library) { library.impl("row_sums", row_sums); }
