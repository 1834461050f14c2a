// What every build of kt-kernel asks of the compiler: C++20's <barrier>, OpenMP, and a function
// compiled for AVX-VNNI.
#include <omp.h>

#include <barrier>

__attribute__((target("avx2,avxvnni,fma"))) int twice(int x) { return 2 * x; }

int threads() {
    std::barrier<> barrier(1);
    barrier.arrive_and_wait();
    return omp_get_max_threads();
}
