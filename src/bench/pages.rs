use crate::report::{Area, Page};

pub const PAGES: &[Page] = &[SLOW_VARIANT, FASTER_METHOD, FASTER_THREADS, BUSY_MACHINE, NOT_TIMED];

pub const SLOW_VARIANT: Page = Page {
    id: "bench.slow-variant",
    area: Area::Bench,
    summary: "kt_kernel runs a slower CPU variant than this machine supports",
    explanation: "kt-kernel's wheel holds one build for each level from AVX2 to AMX, and picks one \
        when it is imported. A lower one computes correctly and can be many times slower, most of \
        all for FP8.\n\n\
        The variant is read from the imported module. The usual causes are a leftover \
        `KT_KERNEL_CPU_VARIANT`, and a source build that was made on an older machine.",
};

pub const FASTER_METHOD: Page = Page {
    id: "bench.faster-method",
    area: Area::Bench,
    summary: "another --kt-method is much faster on this machine",
    explanation: "kt_kernel's methods differ by up to thirty times on one CPU, and not only by \
        their size. The method of `--model` or `--method`, or else BF16, is compared with the \
        others. One is advised if it is at least a quarter faster in decode or prefill, and not \
        that much slower in the other.\n\n\
        A method needs weights in its own format. Only speed is measured: fewer bits cost \
        accuracy, by an amount that depends on the model.",
};

pub const FASTER_THREADS: Page = Page {
    id: "bench.faster-threads",
    area: Area::Bench,
    summary: "another --kt-cpuinfer is much faster on this machine",
    explanation: "kt_kernel's threads spin while they wait, and so does one more that hands out \
        the work. With more of them than the process has CPUs, every layer waits for the \
        scheduler. With too few, memory bandwidth goes unused.\n\n\
        The install is timed on a quarter, half and all of the physical cores or, with \
        `--threads`, on that count and the default one.",
};

pub const BUSY_MACHINE: Page = Page {
    id: "bench.busy-machine",
    area: Area::Bench,
    summary: "other work was running when the benchmark began",
    explanation: "The kernel's count of runnable threads stayed above a quarter of the machine's \
        cores. Other work takes cores and memory bandwidth, and it slows kt_kernel most, since \
        each layer waits for its last thread. In a container the count is the host's.",
};

pub const NOT_TIMED: Page = Page {
    id: "bench.not-timed",
    area: Area::Bench,
    summary: "a part of the benchmark gave no time",
    explanation: "A time counts only if the output was right, so a method that crashes or computes \
        wrongly is left out. `kt run` judges such faults and looks for their cause.\n\n\
        If the install was asked for, by `--python`, `--backend installed` or `--require install`, \
        and none of it could be timed, the exit status is 3.",
};
