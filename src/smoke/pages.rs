//! The findings of `kt run`.

use crate::report::{Area, Page};

pub const WRONG_OUTPUT: Page = Page {
    id: "smoke.wrong-output",
    area: Area::Run,
    summary: "a kernel returned wrong numbers without any error",
    explanation: "A server with this fault starts normally and then writes gibberish, or repeats \
        one token for ever. `kt run` gives a layer and a plain reference the same tokens, routing \
        and weights. The error is the distance between their outputs for the worst token, relative \
        to the output's size: rounding stays near 0.01, and unrelated output is 1 or more. NaN \
        never passes.\n\n\
        With your own weights, the usual causes are a `--kt-method` that does not match the files, \
        and a `--kt-threadpool-count` that does not match how they are split. Where `kt doctor` \
        sees such a cause, the finding cites it and takes its fix. With the embedded weights, the \
        fault is in the kernel, the compiler that built it, or the hardware.",
};

pub const CRASH: Page = Page {
    id: "smoke.crash",
    area: Area::Run,
    summary: "a kernel was killed by a signal",
    explanation: "Every kernel runs in a child process, and the finding names the step that it had \
        reached. SIGILL means code for another CPU: look at KT_KERNEL_CPU_VARIANT, and at where the \
        wheel was built. SIGSEGV or SIGABRT while loading usually means weights of another format \
        or size than the method and the model's config describe. SIGKILL usually means that memory \
        ran out.",
};

pub const HANG: Page = Page {
    id: "smoke.hang",
    area: Area::Run,
    summary: "a kernel did not finish in time",
    explanation: "The child process was killed at its deadline, and the finding names the step that \
        it had reached. kt_kernel's threads spin while they wait, so far more threads than cores \
        can look like a hang. If the machine or its disk is only slow, set KT_TIMEOUT_SCALE=5 to \
        give every step five times as long.",
};

pub const FAILED: Page = Page {
    id: "smoke.failed",
    area: Area::Run,
    summary: "a kernel, or its loader, stopped with an error",
    explanation: "The finding quotes the error and names the step. A server would stop at the same \
        place. kt_kernel's \"No experts found\" is misleading: it usually means that the files are \
        not in the format of the chosen `--kt-method`, or that one of them is cut short.",
};

pub const UNAVAILABLE: Page = Page {
    id: "smoke.unavailable",
    area: Area::Run,
    summary: "a back end or a method that was asked for cannot run here",
    explanation: "`kt run` never puts another back end in the place of one that you named. \
        `--backend installed`, `--method`, `--model` and a launch command need kt-kernel in the \
        Python environment, and a method needs a kernel in the variant that this CPU loads. \
        `--backend cuda` and `--backend hybrid` need a working NVIDIA GPU.",
};

pub const BAD_ARTIFACT: Page = Page {
    id: "smoke.bad-artifact",
    area: Area::Run,
    summary: "a built kernel library cannot be loaded on this machine",
    explanation: "The file matches its manifest, but it does not load, or it holds code for \
        instructions that this CPU lacks. That happens when an artifacts folder is copied from a \
        machine with another CPU or a newer C library. None of its kernels was run. `kt build` \
        makes one for this machine.",
};

pub const LEFT_OUT: Page = Page {
    id: "smoke.left-out",
    area: Area::Run,
    summary: "a part of the smoke test could not run on this machine",
    explanation: "`kt run` runs what it can, and says what it left out, so that a pass is not read \
        as more than it is. `--require gpu`, `--require install` or `--backend` makes the missing \
        part an error.",
};

pub const UNDECIDED: Page = Page {
    id: "smoke.undecided",
    area: Area::Run,
    summary: "the installed kt_kernel could not be judged",
    explanation: "Nothing was seen to be wrong, and nothing was proved right, so the exit status is \
        3. The finding says why: kt_kernel has an interface that this `kt` does not know, one layer \
        of the model does not fit in the memory that is free, or the weights were converted into \
        kt-kernel's own layout and no original checkpoint was named to compare them with.",
};

pub const PAGES: &[Page] =
    &[WRONG_OUTPUT, CRASH, HANG, FAILED, UNAVAILABLE, BAD_ARTIFACT, LEFT_OUT, UNDECIDED];
