//! A stand-in for libcuda.so.1 that runs kernels in a PTX interpreter. It is test equipment.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `KT_STANDIN_GPUS`, `KT_STANDIN_CUDA` | The cards and the driver, as in ../nvml.c. |
//! | `KT_STANDIN_ARTIFACTS` | The folder whose manifest binds each cubin to its PTX. |
//! | `KT_STANDIN_LAUNCHES` | A file that gets a line for each launch: the SM and the kernel. |
//! | `KT_STANDIN_HANG` | The name of a kernel that never finishes. |
//! | `KT_STANDIN_DRIVER` | `mismatch`: the library and the kernel module differ in version. |

mod api;
mod device;
mod driver;
mod image;
mod machine;
mod ptx;
mod status;
