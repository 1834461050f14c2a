// The host's headers are where nvcc and a newer GCC or glibc disagree.
#include <cmath>
#include <functional>

__global__ void fill(float *out) { out[threadIdx.x] = 1.0f; }
