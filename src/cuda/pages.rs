//! The findings of the GPU back end.

use crate::report::{Area, Page};

pub const NO_DRIVER: Page = Page {
    id: "cuda.no-driver",
    area: Area::Run,
    summary: "the CUDA driver is missing or does not start",
    explanation: "A GPU back end was to run, and libcuda.so.1 could not be loaded or could not start. \
        That library comes with NVIDIA's driver, not with the toolkit or a wheel. A container has it \
        only when started with `--gpus all` and the `compute` capability. If `nvidia-smi` works \
        while CUDA does not, the usual causes are a driver upgraded without a reboot, the \
        `nvidia_uvm` module not being loaded, or the toolkit's stub library standing in its place. \
        `kt run` never puts the CPU in the GPU's place.",
};

pub const NO_DEVICE: Page = Page {
    id: "cuda.no-device",
    area: Area::Run,
    summary: "the CUDA driver offers no GPU that this process may use",
    explanation: "The driver started, and either shows no GPU or refuses a context on it. An empty \
        or mistyped CUDA_VISIBLE_DEVICES hides every GPU. A GPU in exclusive compute mode serves one \
        process at a time, so it is refused while a server is running.",
};

pub const OUT_OF_MEMORY: Page = Page {
    id: "cuda.out-of-memory",
    area: Area::Run,
    summary: "a GPU has too little free memory for kt's kernels",
    explanation: "The smoke test needs about 10 MB beside a CUDA context, which takes a few hundred. \
        A GPU that cannot spare that is being filled by another process, and a server would not \
        start on it either. `nvidia-smi` lists the processes; CUDA_VISIBLE_DEVICES leaves the GPU out.",
};

pub const LOAD_REFUSED: Page = Page {
    id: "cuda.load-refused",
    area: Area::Run,
    summary: "the CUDA driver refused an artifact",
    explanation: "The file matches its manifest and the routing rule chose it for this GPU, but the \
        driver would not load it. The usual cause is a compiler newer than the driver: code from CUDA \
        13 needs driver 580 or later, and PTX needs a driver at least as new as its compiler.",
};

pub const LAUNCH_FAILED: Page = Page {
    id: "cuda.launch-failed",
    area: Area::Run,
    summary: "a GPU kernel failed to start, or faulted",
    explanation: "The finding quotes the driver and names the step. Look for `Xid` lines in the \
        kernel's log: a fault that comes and goes, or that shows on one GPU only, points to the card, \
        its power supply or its riser. One that is the same on every run points to the compiler that \
        built the artifact, or to kt's kernels; `compute-sanitizer --target-processes all kt run \
        --backend cuda` then names the instruction.",
};

pub const PAGES: &[Page] = &[NO_DRIVER, NO_DEVICE, OUT_OF_MEMORY, LOAD_REFUSED, LAUNCH_FAILED];
