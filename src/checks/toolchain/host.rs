//! The C++ compiler, its assembler, and CMake.

use pep440_rs::Version;

use super::{failure, for_build, layout, not_tried, packages};
use crate::arch::{CpuLevel, Variant};
use crate::checks::{Check, Context};
use crate::report::{
    Area, Finding, Fix, Outcome, PackageManager, Page, Severity, Skipped, Step, found, judged, pass,
};
use crate::survey::Fact;
use crate::survey::toolchain::{Compiler, Layout, Toolchain, Trial};

pub const NO_COMPILER: Check = Check {
    page: Page {
        id: "toolchain.no-compiler",
        area: Area::Toolchain,
        summary: "There is no working C++ compiler",
        explanation: "kt-kernel's CMakeLists.txt takes /usr/bin/g++ wherever that and /usr/bin/gcc \
            exist, whatever `CXX` says; conda's compilers if `CMAKE_ARGS` has \
            `-DUSE_CONDA_TOOLCHAIN=ON`; and otherwise `CXX` or the one on PATH. That compiler must \
            build a small shared library with OpenMP, and CMake needs `make` to drive it.",
    },
    run: no_compiler,
};

fn no_compiler(cx: &Context) -> Outcome {
    let tools = for_build(cx)?;
    let page = &NO_COMPILER.page;
    let install = Fix::new("install the compiler").system([packages::CXX_COMPILER]);
    let cxx = match &tools.cxx {
        Fact::Absent if tools.settings.uses_conda_toolchain() => {
            let message = "CMAKE_ARGS asks for conda's compilers, and the environment has none";
            return found(page.error("c++", message).fix(conda_compilers(tools)));
        }
        Fact::Absent => {
            return found(page.error("c++", "no C++ compiler is installed").fix(install));
        }
        Fact::Failed(cause) => {
            return found(
                page.error("c++", "the C++ compiler does not run").evidence(cause).fix(install),
            );
        }
        fact => fact.needed("C++ compiler")?,
    };
    let complaints = failure(&tools.trials.language).filter(|_| !is_old(cxx));
    let broken = complaints.map(|complaints| {
        let message = format!("{} cannot build a C++20 library with OpenMP", cxx.path);
        page.error("c++", message).evidence_from(complaints).fix(install)
    });
    let no_make = matches!(tools.make, Fact::Absent).then(|| {
        let (name, package) = match tools.settings.get("CMAKE_GENERATOR") {
            Some(generator) if generator.starts_with("Ninja") => ("ninja", packages::NINJA),
            _ => ("make", packages::MAKE),
        };
        let fix = Fix::new("install it").system([package]);
        page.error(name, format!("{name} is not on PATH, and CMake needs it")).fix(fix)
    });
    judged(broken.into_iter().chain(no_make), format!("{cxx} at {}", cxx.path))
}

fn is_old(cxx: &Compiler) -> bool {
    cxx.is_too_old() || (cxx.name == "clang" && cxx.is_before(&[12]))
}

fn working_compiler(tools: &Toolchain) -> Result<&Compiler, Skipped> {
    tools.cxx.get().ok_or(Skipped::Blocked(NO_COMPILER.page.id))
}

fn conda_compilers(tools: &Toolchain) -> Fix {
    let mut arguments = tools.settings.cmake_args_without(&["USE_CONDA_TOOLCHAIN"]);
    arguments.push("-DUSE_CONDA_TOOLCHAIN=ON".into());
    // GCC 12 is the newest that every CUDA 12 accepts.
    let compilers = ["gcc_linux-64=12", "gxx_linux-64=12"].map(String::from);
    let fix = Fix::new("build with conda's compilers").step(Step::Conda(compilers.into()));
    fix.export("CMAKE_ARGS", arguments.join(" "))
}

pub const OLD_COMPILER: Check = Check {
    page: Page {
        id: "toolchain.old-compiler",
        area: Area::Toolchain,
        summary: "The C++ compiler is too old for kt-kernel",
        explanation: "kt-kernel includes C++20's `<barrier>` and compiles AVX-VNNI functions on \
            every CPU, which takes GCC 11 or Clang 12.\n\n\
            Setting `CXX` does not help, since its CMakeLists.txt forces /usr/bin/g++. Either that \
            name must lead to a newer GCC, or `-DUSE_CONDA_TOOLCHAIN=ON` must select conda's.",
    },
    run: old_compiler,
};

fn old_compiler(cx: &Context) -> Outcome {
    let tools = for_build(cx)?;
    let cxx = working_compiler(tools)?;
    if !is_old(cxx) || tools.trials.language == Trial::Passed {
        return pass(cxx.to_string());
    }
    let message = format!("{cxx} is too old: kt-kernel needs GCC 11 or Clang 12");
    let finding =
        OLD_COMPILER.page.error("c++", message).evidence(format!("the build uses {}", cxx.path));
    let complaints = failure(&tools.trials.language).unwrap_or_default();
    found(finding.evidence_from(complaints).fix(newer_compiler(cx, tools)))
}

fn newer_compiler(cx: &Context, tools: &Toolchain) -> Fix {
    let platform = cx.snapshot.platform();
    if platform.conda.is_some() {
        return conda_compilers(tools);
    }
    let in_usr_bin = |cxx: &&Compiler| cxx.path.to_string().starts_with("/usr/bin/g++-");
    let newer = tools.other_cxx.iter().filter(in_usr_bin).find(|cxx| !is_old(cxx));
    match newer.and_then(Compiler::major).filter(|_| platform.manager == PackageManager::Apt) {
        Some(major) => {
            let sudo = if platform.root { "" } else { "sudo" };
            let command = format!(
                "{sudo} update-alternatives --install /usr/bin/gcc gcc /usr/bin/gcc-{major} \
                 {major} --slave /usr/bin/g++ g++ /usr/bin/g++-{major}"
            );
            Fix::new(format!("make GCC {major} the system's compiler"))
                .command(command.split_whitespace())
        }
        None => Fix::new("make /usr/bin/g++ GCC 11 or later, or build with conda's compilers"),
    }
}

pub const CPU_LEVEL: Check = Check {
    page: Page {
        id: "toolchain.cpu-level",
        area: Area::Toolchain,
        summary: "The compiler or its assembler does not know the CPU's instructions",
        explanation: "kt-kernel is built with `-march=native` unless `CPUINFER_CPU_INSTRUCT` says \
            otherwise. A new GCC over old binutils then emits instructions that the assembler \
            refuses (\"no such instruction: vpdpbssd\"). One instruction of each set that the \
            build would turn on is compiled as a trial.\n\n\
            `kt env` names the instruction sets one by one, which avoids those that kt-kernel does \
            not need.",
    },
    run: cpu_level,
};

fn cpu_level(cx: &Context) -> Outcome {
    let tools = for_build(cx)?;
    let cxx = working_compiler(tools)?;
    let settings = &tools.settings;
    let mode = settings.get("CPUINFER_CPU_INSTRUCT").unwrap_or_default().to_ascii_uppercase();
    let named = cx.intent.cpu_targets().into_iter().max();
    let variant = match (named, &*mode) {
        _ if settings.switch("CPUINFER_BUILD_ALL_VARIANTS") == Some(true) => Variant::Amx,
        (Some(CpuLevel::Amx), _) => Variant::Amx,
        (Some(CpuLevel::Avx512), _) => Variant::Avx512Base,
        (Some(_), _) | (None, "AVX2") => Variant::Avx2,
        (None, _) => cx.cpu()?.variant().unwrap_or(Variant::Avx2),
    };
    let refused = |what: &str, complaints: &[String]| {
        let message = format!("{cxx} or its assembler cannot compile for {what}");
        let finding = CPU_LEVEL.page.error(what, message).evidence_from(complaints);
        finding.caused_by(OLD_COMPILER.page.id).caused_by_subject(NO_COMPILER.page.id, "c++")
    };
    match tools.trials.variants.get(&variant) {
        Some(Trial::Passed) => {}
        Some(Trial::Failed(complaints)) => {
            let fix =
                Fix::new("it takes GCC 11 and binutils 2.36, with no older `as` first on PATH");
            return found(
                refused(variant.name(), complaints).fix(fix.system([packages::BINUTILS])),
            );
        }
        Some(Trial::NotRun) | None => return not_tried(),
    }
    let is_native = named.is_none() && !["AVX2", "AVX512", "FANCY"].contains(&&*mode);
    let finding = failure(&tools.trials.native).filter(|_| is_native).map(|complaints| {
        let level = if variant == Variant::Avx2 { "AVX2" } else { "AVX512" };
        let fix = Fix::new("name the instruction set, or install newer binutils");
        refused("-march=native", complaints).fix(fix.export("CPUINFER_CPU_INSTRUCT", level))
    });
    judged(finding, format!("a trial compiled for {variant}"))
}

pub const NO_CMAKE: Check = Check {
    page: Page {
        id: "toolchain.no-cmake",
        area: Area::Toolchain,
        summary: "CMake is missing or does not run",
        explanation: "kt-kernel's setup.py runs `cmake`. It is looked for on PATH and in the \
            Python environment. pip fetches a CMake of its own for an isolated build, but not \
            under `--no-build-isolation` or without a network.",
    },
    run: no_cmake,
};

fn no_cmake(cx: &Context) -> Outcome {
    let missing = |message| NO_CMAKE.page.error("cmake", message).fix(get_cmake(cx));
    match &for_build(cx)?.cmake {
        Fact::Absent => found(missing("CMake is not installed")),
        Fact::Failed(cause) => found(missing("CMake does not run").evidence(cause)),
        fact => pass(fact.needed("CMake")?.path.to_string()),
    }
}

/// The wheel is newer than a distribution's CMake, and needs no root.
fn get_cmake(cx: &Context) -> Fix {
    let python = cx.snapshot.python.get();
    if python.is_some_and(|python| python.is_venv() || python.conda.is_some()) {
        Fix::new("install CMake into the environment").install(["cmake>=3.26"])
    } else {
        Fix::new("install CMake").system([packages::CMAKE])
    }
}

pub const OLD_CMAKE: Check = Check {
    page: Page {
        id: "toolchain.old-cmake",
        area: Area::Toolchain,
        summary: "CMake is too old",
        explanation: "kt-kernel needs CMake 3.16, or what the checkout asks for, and 3.18 with \
            CUDA. The balance_serve back end of KTransformers 0.3 and earlier compiles CUDA as \
            C++20, which takes 3.25.2; an older one stops at 'requires the language dialect \
            \"CUDA20\"'. Without `--source` or `USE_BALANCE_SERVE=1`, that limit is only a note.",
    },
    run: old_cmake,
};

fn old_cmake(cx: &Context) -> Outcome {
    let tools = for_build(cx)?;
    let cmake = tools.cmake.get().ok_or(Skipped::Blocked(NO_CMAKE.page.id))?;
    let version = cmake.version.as_ref().ok_or(Skipped::Unknown("CMake told no version".into()))?;
    let with_cuda = tools.settings.wants_cuda().unwrap_or(tools.cuda.toolkit.get().is_some());
    let declared = tools.checkout.get().and_then(|checkout| checkout.oldest_cmake.clone());
    let balance_serve = match (tools.settings.get("USE_BALANCE_SERVE"), layout(tools)) {
        (_, Some(Layout::KtKernel)) => None,
        (Some("1"), _) => Some(Severity::Error),
        (_, Some(Layout::Legacy)) => Some(Severity::Warning),
        (_, None) => Some(Severity::Note),
    };
    let floors = [
        (declared.unwrap_or(Version::new([3, 16])), "kt-kernel", Some(Severity::Error)),
        (Version::new([3, 18]), "a build with CUDA", with_cuda.then_some(Severity::Error)),
        (Version::new([3, 25, 2]), "KTransformers 0.3's balance_serve", balance_serve),
    ];
    let too_old = |(floor, what, severity): (Version, &str, Option<Severity>)| -> Option<Finding> {
        let message = format!("CMake {version} is older than the {floor} that {what} needs");
        let finding =
            OLD_CMAKE.page.finding(severity.filter(|_| *version < floor)?, "cmake", message);
        let mut fix = get_cmake(cx);
        if matches!(fix.steps[..], [Step::System(_)]) {
            // The distribution's is the one that is too old.
            fix = Fix::new("build in a virtual environment, and `pip install cmake` there");
        }
        Some(finding.evidence(cmake.path.to_string()).fix(fix))
    };
    judged(floors.into_iter().find_map(too_old), cmake.to_string())
}
