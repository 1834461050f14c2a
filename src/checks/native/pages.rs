//! The ways in which a native library fails to load. `libraries` and `torch` tell them apart.

use super::predicted;
use crate::checks::Check;
use crate::report::{Area, Page};

pub const UNDEFINED_SYMBOL: Check = Check {
    page: Page {
        id: "abi.undefined-symbol",
        area: Area::Binaries,
        summary: "An extension needs a symbol that the installed libraries do not have",
        explanation: "torch's C++ interface changes with every minor release, so an extension loads \
            only with the torch that it was compiled against. sgl-kernel and flash-attn do not \
            declare which one that is, and `pip check` passes.\n\n\
            `kt` looks up each symbol as the dynamic loader would, and shows the first that fails \
            beside its nearest match. If torch is not the version that KTransformers pins, the fix \
            moves torch; otherwise it moves the extension.",
    },
    run: |cx| predicted(cx, UNDEFINED_SYMBOL.page.id),
};

pub const OTHER_TORCH: Check = Check {
    page: Page {
        id: "abi.other-torch",
        area: Area::Binaries,
        summary: "An extension finds its symbols, but was compiled against another torch release",
        explanation: "The layout of torch's C++ classes changes between minor releases even where \
            no function does. Such an extension loads and then crashes: torchvision 0.23 kills \
            Python on torch 2.9. The release that it was built for is known from its own pin on \
            torch or its version label. Extensions that use only torch's stable C interface are \
            not affected.",
    },
    run: |cx| predicted(cx, OTHER_TORCH.page.id),
};

pub const WRONG_STRING_ABI: Check = Check {
    page: Page {
        id: "abi.wrong-string-abi",
        area: Area::Binaries,
        summary: "An extension and torch were built with different C++ string ABIs",
        explanation: "libstdc++ has two incompatible `std::string`s, chosen by \
            `_GLIBCXX_USE_CXX11_ABI`. torch changed to the C++11 one with 2.6.0+cu126, and for all \
            builds with 2.7. An extension made with the other lacks every function that takes a \
            string. Wheels of flash-attn say which they use, as `cxx11abiTRUE` or `cxx11abiFALSE`.",
    },
    run: |cx| predicted(cx, WRONG_STRING_ABI.page.id),
};

pub const CUDA_MISMATCH: Check = Check {
    page: Page {
        id: "abi.cuda-mismatch",
        area: Area::Binaries,
        summary: "An extension and torch were built for different CUDA releases",
        explanation: "An extension has no CUDA libraries of its own, and uses those that torch has \
            loaded. One built for CUDA 12 asks for `libcudart.so.12`, which a CUDA 13 torch does \
            not bring, and a CPU build of torch brings none. torchvision and torchaudio also \
            compare their release with torch's when they are imported.",
    },
    run: |cx| predicted(cx, CUDA_MISMATCH.page.id),
};

pub const MISSING_NVIDIA_WHEEL: Check = Check {
    page: Page {
        id: "abi.missing-nvidia-wheel",
        area: Area::Binaries,
        summary: "One of NVIDIA's library wheels is not installed",
        explanation: "torch takes cuBLAS, cuDNN, NCCL and the rest from `nvidia-*` wheels, and does \
            not import without them. An install with `--no-deps`, or uninstalling the wheel for \
            another CUDA that shared its folder, leaves one out.",
    },
    run: |cx| predicted(cx, MISSING_NVIDIA_WHEEL.page.id),
};

pub const OLD_NVIDIA_WHEEL: Check = Check {
    page: Page {
        id: "abi.old-nvidia-wheel",
        area: Area::Binaries,
        summary: "One of NVIDIA's libraries is older than what links to it",
        explanation: "NVIDIA's libraries keep their file name through a major release while they \
            gain functions. Another package has pulled in an earlier wheel than torch pins, or the \
            wheel is gone and the system's copy stands in for it.",
    },
    run: |cx| predicted(cx, OLD_NVIDIA_WHEEL.page.id),
};

pub const MISSING_LIBRARY: Check = Check {
    page: Page {
        id: "abi.missing-library",
        area: Area::Binaries,
        summary: "An extension needs a library that the loader cannot find",
        explanation: "The library is in no RPATH, RUNPATH, LD_LIBRARY_PATH or system folder, and \
            nothing has loaded it before. Some wheels expect hwloc or libnuma of the system, which \
            pip cannot install, so reinstalling the wheel does not help.",
    },
    run: |cx| predicted(cx, MISSING_LIBRARY.page.id),
};

pub const SHADOWED_LIBRARY: Check = Check {
    page: Page {
        id: "abi.shadowed-library",
        area: Area::Binaries,
        summary: "LD_LIBRARY_PATH or LD_PRELOAD puts another library before the right one",
        explanation: "The loader searches LD_LIBRARY_PATH before a RUNPATH, so a CUDA toolkit or \
            another environment listed there replaces a wheel's library of the same name. It is an \
            error when the replacement lacks something that the hidden one has, and otherwise a \
            note. Wheels need no LD_LIBRARY_PATH.",
    },
    run: |cx| predicted(cx, SHADOWED_LIBRARY.page.id),
};

pub const OLD_LIBSTDCXX: Check = Check {
    page: Page {
        id: "abi.old-libstdcxx",
        area: Area::Binaries,
        summary: "The C++ runtime that gets loaded is older than an extension needs",
        explanation: "The extension asks for a GLIBCXX or CXXABI version that this libstdc++ lacks. \
            Conda's Python loads the environment's own libstdc++, even when the system's is newer. \
            Update that one from conda-forge, and do not copy the system's over it.",
    },
    run: |cx| predicted(cx, OLD_LIBSTDCXX.page.id),
};

pub const OLD_GLIBC: Check = Check {
    page: Page {
        id: "abi.old-glibc",
        area: Area::Binaries,
        summary: "The system's C library is older than an extension needs",
        explanation: "The extension was compiled on a newer distribution. glibc cannot safely be \
            upgraded apart from the system, so use a container with a newer one, or compile the \
            package on this machine.",
    },
    run: |cx| predicted(cx, OLD_GLIBC.page.id),
};

pub const WRONG_PYTHON: Check = Check {
    page: Page {
        id: "abi.wrong-python",
        area: Area::Binaries,
        summary: "An extension was built for another Python",
        explanation: "Most extensions work with one minor version of Python, which their file name \
            gives: `.cpython-312-` is for 3.12. This happens when packages are copied between \
            environments, or the interpreter under an environment is upgraded. If many packages are \
            affected, make the environment anew.",
    },
    run: |cx| predicted(cx, WRONG_PYTHON.page.id),
};

pub const DAMAGED_LIBRARY: Check = Check {
    page: Page {
        id: "abi.damaged-library",
        area: Area::Binaries,
        summary: "A library is cut short, malformed or not for this processor",
        explanation: "The file's ELF or device-code headers do not describe the file that is there. \
            Loading it ends in `invalid ELF header`, `file too short` or a bus error.",
    },
    run: |cx| predicted(cx, DAMAGED_LIBRARY.page.id),
};
