//! The pages of the findings that only a log can show. The rest are the doctor's own.

use super::tables::SIGNATURES;
use crate::report::{Area, Page};

const fn page(id: &'static str, summary: &'static str, explanation: &'static str) -> Page {
    Page { id, area: Area::Log, summary, explanation }
}

pub const DIAGNOSIS: Page = page(
    "log.no-cause",
    "The log shows no cause that kt knows",
    "The log ends in success, holds no error, was cut before the error, or holds an error that no \
     signature knows; the message says which, and the exit status is 3. Where the log shows \
     which step failed or hangs, that step's usual causes follow as warnings. Save standard error \
     too (`2>&1 | tee LOG`), and pass `-v` to pip. Most hangs and wrong answers leave nothing in a \
     log: use `kt doctor -- LAUNCH COMMAND` and `kt run` for those.",
);

pub const PAGES: &[Page] = &[
    DIAGNOSIS,
    page(
        "log.harmless",
        "A warning in the log is harmless",
        "Builds and servers print many warnings that have nothing to do with a failure. They are \
         listed so that nobody spends time on them. In a log that ends in success they are shown \
         only under `-v`.",
    ),
    page(
        "log.stated-cause",
        "An error says itself what to change",
        "No signature knows this error, but its message names a flag or gives advice, and nothing \
         before it in the log explains it.",
    ),
    page(
        "abi.load-refused",
        "The system refuses to map a library that is there",
        "The file is whole, but the loader or the kernel forbids something about it: an \
         executable stack, its share of thread-local storage, or running code from its mount.",
    ),
    page(
        "gpu.kernel-fault",
        "A GPU kernel failed while it ran",
        "CUDA reports a kernel's fault at some later call, so the traceback points at the wrong \
         place. Repeat the run with CUDA_LAUNCH_BLOCKING=1 and CUDA graphs off to see the real \
         one. It is usually a bug in one back end, which another avoids.",
    ),
    page(
        "gpu.network",
        "The ranks of a distributed server cannot reach each other",
        "NCCL and Gloo each choose a network interface by themselves, even on one machine, and \
         often choose a bridge or a dead InfiniBand port. NCCL_DEBUG=INFO shows the choice.",
    ),
    page(
        "gpu.peer-access",
        "The GPUs cannot reach each other's memory",
        "Tensor parallelism copies directly between GPUs where it can. GeForce cards, virtual \
         machines and some chipsets do not allow that, and not all of them say so. Going through \
         the host's memory is slower, but works.",
    ),
    page(
        "host.disk-full",
        "A disk or a quota is full",
        "The stack takes 10 GB, its caches several more, and builds use TMPDIR. Files written \
         while the disk was full are cut short, so run `kt doctor` after freeing it.",
    ),
    page(
        "host.limit",
        "The process reached its limit on open files or threads",
        "A server holds every shard and socket open, and starts threads for each core. The usual \
         limit of 1024 files, or a container's limit on processes, can be too low.",
    ),
    page(
        "host.missing-file",
        "A file that the program needs does not exist",
        "Relative paths are read from the current folder, and a container sees only what is \
         mounted.",
    ),
    page(
        "host.no-permission",
        "This user may not read or write a path",
        "Compilers for Triton, flashinfer and torch write to caches under the home folder. One \
         run with sudo, or a container with another user, leaves them unusable.",
    ),
    page(
        "install.build-setup",
        "A source build lacks the Python tools or folders that it needs",
        "pip builds in an isolated environment, where the installed torch is not seen; extensions \
         of torch need `--no-build-isolation`. The environment must then have a recent setuptools \
         and wheel itself.",
    ),
    page(
        "install.extension-not-built",
        "A compiled extension is missing or stale",
        "The Python files are there, but the library beside them was not built, was built for \
         another Python or commit, or is hidden by a checkout in the current folder. Build \
         scripts do not always stop at a failed step, so read their whole log.",
    ),
    page(
        "install.network",
        "A download failed",
        "pip reports an index that it cannot reach as a package that does not exist, and CMake \
         and git fetch sources in the middle of a build. The first network error is the cause.",
    ),
    page(
        "install.no-wheel",
        "The index has no wheel for this Python and platform",
        "Wheels are built for certain Python versions, processors and glibc versions, and mirrors \
         lag behind. `pip debug --verbose` lists the tags that this Python accepts.",
    ),
    page(
        "install.system-python",
        "pip may not change the operating system's Python",
        "The distribution's own tools depend on its packages, so pip refuses to replace them. A \
         virtual environment needs no root and can be thrown away.",
    ),
    page(
        "install.upstream-check",
        "Upstream's `kt` says that SGLang does not support kt-kernel",
        "It runs `sglang.launch_server --help` and looks for a flag, so any crash or slowness on \
         import gives the same verdict as the wrong sglang. `kt doctor` reads the flags from the \
         installed source instead.",
    ),
    page(
        "launch.context-length",
        "The input is longer than the context, cache or buffers allow",
        "The KV cache and the CPU experts' buffers are sized at the start. sglang refuses what \
         does not fit; the archived stack can index past the end instead.",
    ),
    page(
        "launch.cuda-graph",
        "An operator cannot be recorded in a CUDA graph",
        "Decoding replays a recording of its kernels, which may not synchronise or allocate. \
         Without graphs it is slower, but any operator works.",
    ),
    page(
        "launch.hang",
        "A step did not finish in time",
        "A watchdog cannot tell a hang from slow work, and long prefills on the CPU are slow. \
         `py-spy dump` on each process shows which it is.",
    ),
    page(
        "launch.process-start",
        "The engine was started in a way that Python's processes or event loops forbid",
        "Workers are started by importing the main script again, and CUDA does not survive a \
         fork. The engine also runs its own event loop.",
    ),
    page(
        "model.config-field",
        "The model's configuration lacks a field that the code reads",
        "Model families name the same value differently, and transformers renames fields between \
         releases. Usually this release does not support the model, or the folder's config is not \
         the model's own.",
    ),
    page(
        "model.remote-code",
        "The model's own Python code cannot be used",
        "Some models ship their config and tokenizer classes as code. It runs only with \
         --trust-remote-code, and is imported under the folder's name.",
    ),
    page(
        "model.shape-mismatch",
        "The weights do not have the names or shapes that the config implies",
        "Either config.json and the weights are of different models, or the release does not know \
         this checkpoint's quantisation, whose tensors have other names and shapes.",
    ),
    page(
        "model.unreachable",
        "The model could not be fetched from Hugging Face",
        "A model path that does not exist is taken for an id and looked up online, so a typing \
         error also ends this way. A local folder needs no network.",
    ),
    page(
        "model.unsupported-quantisation",
        "The loader cannot read the weights' number format",
        "Each loader reads only some GGUF types and quantisation schemes. `kt doctor --model DIR` \
         lists the formats that the files really hold.",
    ),
    page(
        "packages.api-mismatch",
        "Two packages are of versions that do not fit each other",
        "One calls a function, argument or attribute that the other does not have. The stack \
         moves fast and pins its companions exactly; upgrading one package alone usually causes \
         this.",
    ),
    page(
        "toolchain.compile-error",
        "The source does not compile or link",
        "Only the first error matters. Most come from a compiler, CUDA toolkit or torch of \
         another age than the source, which `kt doctor --for build` checks.",
    ),
    page(
        "toolchain.missing-library",
        "A build does not find a header or a library",
        "Distributions split the headers and link libraries into packages that end in -dev or \
         -devel. conda's compilers do not search the system's folders.",
    ),
    page(
        "toolchain.missing-tool",
        "A program that the build or the server runs is not found",
        "It is not installed, or its folder is not on PATH. Starting an environment's Python by \
         its path, without activating it, leaves out its ninja and cmake.",
    ),
    page(
        "toolchain.new-cmake",
        "CMake 4 refuses an old bundled project",
        "CMake 4 dropped compatibility with versions before 3.5, which some submodules still ask \
         for. They build when that minimum is raised for them.",
    ),
    page(
        "toolchain.old-nvcc",
        "The CUDA toolkit is too old for the source or the system",
        "It lacks a flag, a header or a type that the code uses. Distributions install an old \
         /usr/bin/nvcc that comes before a newer toolkit on PATH.",
    ),
    page(
        "toolchain.out-of-memory",
        "The compiler was killed for want of RAM",
        "Builds start a job for each core, and one CUDA job can take several GB. Fewer jobs take \
         longer, but finish.",
    ),
    page(
        "toolchain.stale-build",
        "The build folder holds the state of another configuration",
        "CMake caches paths, the generator and the compiler, and keeps using them after they \
         change.",
    ),
];

/// What a log's finding is made from: whichever page describes its id, it is reported under Log.
pub fn finding_page(id: &'static str) -> Page {
    page(id, "", "")
}

/// The public reports whose logs lead to this id.
pub fn sources_of(id: &str) -> Vec<String> {
    let signatures =
        SIGNATURES.iter().filter(|signature| signature.causes.iter().any(|cause| cause.id == id));
    let mut sources: Vec<_> = signatures.flat_map(|signature| signature.sources()).collect();
    sources.retain(|source| source.starts_with("https:"));
    sources.sort();
    sources.dedup();
    sources
}
