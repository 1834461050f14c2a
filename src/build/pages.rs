use crate::report::{Area, Page};

pub const PAGES: &[Page] = &[
    NO_COMPILER,
    UNSUPPORTED,
    FAILED,
    UNWRITABLE,
    NO_FP8,
    PLAIN_PATH,
    SPILLS,
    NEWER_THAN_DRIVER,
    BAD_MANIFEST,
    DAMAGED,
    OTHER_CPU,
    NO_ARTIFACT,
];

pub const NO_COMPILER: Page = Page {
    id: "build.no-compiler",
    area: Area::Build,
    summary: "There is no working compiler for a target",
    explanation: "A CPU level needs a C compiler: `CC`, or else `cc`, `gcc` or `clang`. A GPU \
        target needs NVRTC or nvcc. NVRTC comes with every CUDA build of torch, so naming the \
        environment with `--python` is usually enough; it needs no toolkit and no GPU.\n\n\
        `kt preflight` only warns when it cannot build for the CPU, unless `--arch` names the \
        level, since `kt run` has its own copy of those kernels.",
};

pub const UNSUPPORTED: Page = Page {
    id: "build.unsupported-target",
    area: Area::Build,
    summary: "The compiler cannot make this target",
    explanation: "Each NVRTC and nvcc that was found is asked which architectures it has, and none \
        has this one; or the C compiler or its assembler does not know the level's instructions. \
        The finding names the version that does.",
};

pub const FAILED: Page = Page {
    id: "build.compile-failed",
    area: Area::Build,
    summary: "The compiler failed, crashed or hung",
    explanation: "The kernels are fixed and need nothing but the compiler's own headers, so the \
        fault is in the compiler's installation, and would stop other builds too. Its complaints \
        are the evidence. An artifact that was built earlier is left as it was.\n\n\
        A compiler gets three minutes; `KT_TIMEOUT_SCALE` multiplies that on a slow machine.",
};

pub const UNWRITABLE: Page = Page {
    id: "build.cannot-write",
    area: Area::Build,
    summary: "The folder for artifacts cannot be written",
    explanation: "Artifacts go to `--artifacts`, or else to `kt-preflight/artifacts` in the XDG \
        cache. That folder is read-only, full, on a file system without locks, or held by a build \
        that never ends. What it already holds is unharmed, and can still be used.",
};

pub const NO_FP8: Page = Page {
    id: "build.no-fp8",
    area: Area::Build,
    summary: "A GPU with FP8 tensor cores gets kernels that do not use them",
    explanation: "SM89 and later multiply FP8 matrices directly. An artifact for SM80 or SM86, or \
        one from a compiler older than CUDA 12.4, widens FP8 weights to BF16 instead. Its results \
        are right, but the smoke test then does not exercise the FP8 units.",
};

pub const PLAIN_PATH: Page = Page {
    id: "build.plain-kernels",
    area: Area::Build,
    summary: "A target before SM80 gets kernels without tensor cores",
    explanation: "These GPUs have no BF16 matrix instructions. kt's plain kernels can still show \
        that the card and its driver compute correctly, but KTransformers needs SM80 or later.",
};

pub const SPILLS: Page = Page {
    id: "build.register-spills",
    area: Area::Build,
    summary: "A kernel spills registers to memory",
    explanation: "The kernels are written to fit the register file, and this compiler did not fit \
        them. Results are unaffected, but `kt bench` may understate the GPU. manifest.json has \
        each kernel's counts.",
};

pub const NEWER_THAN_DRIVER: Page = Page {
    id: "build.newer-than-driver",
    area: Area::Build,
    summary: "The artifact is from a later CUDA than this machine's driver supports",
    explanation: "A driver loads the output of its own major version of CUDA and of earlier \
        ones. A compiler that suits the driver is always preferred, and there was none.",
};

pub const BAD_MANIFEST: Page = Page {
    id: "artifact.bad-manifest",
    area: Area::Build,
    summary: "manifest.json cannot be used",
    explanation: "Without it no artifact can be trusted. `kt build` moves a damaged manifest aside \
        and starts a new one. It never touches one that a later kt or another program wrote.",
};

pub const DAMAGED: Page = Page {
    id: "artifact.corrupt",
    area: Area::Build,
    summary: "An artifact is not the file that was built",
    explanation: "Each file's size and SHA-256 are checked against manifest.json before it is \
        loaded. A build cannot leave them at odds, so something else changed the file: an \
        interrupted copy, or a failing disk. `kt build` replaces it.",
};

pub const OTHER_CPU: Page = Page {
    id: "artifact.other-cpu",
    area: Area::Build,
    summary: "The CPU artifacts are all for later CPUs",
    explanation: "They would die here with an illegal instruction, so they are not loaded, and the \
        copy that is linked into kt runs instead. This is expected when one machine builds for \
        another.",
};

pub const NO_ARTIFACT: Page = Page {
    id: "artifact.none-for-gpu",
    area: Area::Build,
    summary: "No artifact runs on a GPU",
    explanation: "A GPU runs a cubin for its own SM, or for a lower one of the same major version, \
        or else PTX that its driver can compile. The evidence says why each artifact was passed \
        over.",
};
