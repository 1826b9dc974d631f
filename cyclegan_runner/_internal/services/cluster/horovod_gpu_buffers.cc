// Takes the place of Horovod's three CUDA kernels, so that its NCCL build needs no nvcc.
// They serve tensor fusion and scale factors. Training uses neither, so this is written to be plain, not fast.

#include <cuda_fp16.h>

#include <stdexcept>
#include <vector>

#include "cuda_kernels.h"

namespace horovod {
namespace common {
namespace {

void Check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

template <typename T>
void ScaleOnHost(const void* from, void* to, int64_t count, double factor, cudaStream_t stream) {
  std::vector<T> values(count);
  Check(cudaMemcpyAsync(values.data(), from, count * sizeof(T), cudaMemcpyDeviceToHost, stream));
  Check(cudaStreamSynchronize(stream));
  for (T& value : values) value = static_cast<T>(static_cast<double>(value) * factor);
  Check(cudaMemcpyAsync(to, values.data(), count * sizeof(T), cudaMemcpyHostToDevice, stream));
  Check(cudaStreamSynchronize(stream));
}

}  // namespace

void ScaleBufferCudaImpl(const void* from, void* to, const int64_t count, double factor, DataType type,
                         cudaStream_t stream) {
  switch (type) {
    case HOROVOD_UINT8: return ScaleOnHost<uint8_t>(from, to, count, factor, stream);
    case HOROVOD_INT8: return ScaleOnHost<int8_t>(from, to, count, factor, stream);
    case HOROVOD_INT32: return ScaleOnHost<int32_t>(from, to, count, factor, stream);
    case HOROVOD_INT64: return ScaleOnHost<int64_t>(from, to, count, factor, stream);
    case HOROVOD_FLOAT16: return ScaleOnHost<__half>(from, to, count, factor, stream);
    case HOROVOD_FLOAT32: return ScaleOnHost<float>(from, to, count, factor, stream);
    case HOROVOD_FLOAT64: return ScaleOnHost<double>(from, to, count, factor, stream);
    default: throw std::logic_error("Cannot scale " + DataType_Name(type));
  }
}

void BatchedD2DMemcpyCudaImpl(BatchedD2DParams& copies, int count, cudaStream_t stream) {
  for (int i = 0; i < count; ++i) {
    Check(cudaMemcpyAsync(copies.out[i], copies.in[i], copies.sizes[i], cudaMemcpyDeviceToDevice, stream));
  }
}

void BatchedScaledD2DMemcpyCudaImpl(BatchedD2DParams& copies, int count, double factor, DataType type,
                                    cudaStream_t stream) {
  if (factor == 1) return BatchedD2DMemcpyCudaImpl(copies, count, stream);
  for (int i = 0; i < count; ++i) {
    ScaleBufferCudaImpl(copies.in[i], copies.out[i], copies.sizes[i] / DataType_Size(type), factor, type, stream);
  }
}

}  // namespace common
}  // namespace horovod
