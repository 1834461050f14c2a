//! The doctor's toolchain checks, on a machine that can build and then on broken copies of it.

pub mod cuda;
mod serving;
mod variables;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    let own = tests![
        a_complete_machine_can_build,
        missing_pkg_config_and_hwloc_block_a_build_and_nothing_else,
        libraries_in_a_conda_prefix_are_reached_by_the_fix,
        a_pc_file_without_its_library_fails_the_trial,
        tools_that_are_missing_or_hang_are_named,
        an_old_cmake_blocks_only_what_needs_a_newer_one,
        an_old_compiler_is_one_finding,
        an_old_assembler_is_caught_by_trial,
        empty_submodules_are_found,
    ];
    [own, cuda::tests(), serving::tests(), variables::tests()].into_iter().flatten().collect()
}

/// A sandbox with all that kt-kernel's build needs, but for CUDA. Its `bin` comes first on PATH.
pub struct Machine {
    pub sandbox: Sandbox,
    deps: PathBuf,
}

impl Machine {
    pub fn new() -> Result<Self, Skip> {
        let sandbox = Sandbox::new();
        sandbox.venv()?;
        fs::create_dir(sandbox.path("bin")).unwrap();
        let cmake = cached(&format!("tools/{SITE_PACKAGES}/cmake/data/bin/cmake"))?;
        symlink(cmake, sandbox.path("bin/cmake")).unwrap();
        cached("build-deps/READY")?;
        Ok(Self { sandbox, deps: cached("build-deps")? })
    }

    pub fn kt(&self, words: &str) -> Command {
        let mut command = self.sandbox.kt(words);
        command.env("PATH", format!("{}:/usr/bin:/bin", self.sandbox.path("bin").display()));
        command.env("VIRTUAL_ENV", self.sandbox.path("env")).env("CMAKE_PREFIX_PATH", &self.deps);
        command
    }

    pub fn doctor(&self, words: &str) -> Command {
        self.kt(&format!("doctor --format json {words}"))
    }

    /// The real nvcc of the wheels, made whole as an installer leaves it.
    pub fn toolkit(&self, name: &str) -> Result<PathBuf, Skip> {
        let root = self.sandbox.path(name);
        let wheel = cached(&format!("tools/{SITE_PACKAGES}/nvidia/cu13"))?;
        stdout_of(Command::new("cp").arg("-al").arg(wheel).arg(&root));
        symlink("libcudart.so.13", root.join("lib/libcudart.so")).unwrap();
        self.sandbox.write(root.join("include/cublas_v2.h"), "");
        Ok(root)
    }

    /// A toolkit of a release that we do not have. Its nvcc answers questions, and compiles nothing.
    pub fn pretend_toolkit(&self, release: &str, sms: &str) -> PathBuf {
        let root = format!("cuda-{release}");
        for file in ["include/cuda_runtime.h", "include/cublas_v2.h", "lib64/libcudart.so"] {
            self.sandbox.write(format!("{root}/{file}"), "");
        }
        let answers = format!(
            "case $1 in --version) echo 'Cuda compilation tools, release {release}, V{release}.0';;\n\
             --list-gpu-code) printf 'sm_%s\\n' {sms};; esac"
        );
        self.sandbox.script(&format!("{root}/bin/nvcc"), &answers);
        self.sandbox.path(root)
    }

    pub fn torch_for(&self, cuda: &str) {
        let version = format!("__version__ = '2.9.1'\ncuda = '{cuda}'\n");
        self.sandbox.write(format!("env/{SITE_PACKAGES}/torch/version.py"), version);
    }

    /// Makes the environment a conda one, whose own compiler runs `body` before the real one.
    fn conda_compiler(&self, body: &str) {
        fs::create_dir_all(self.sandbox.path("env/conda-meta")).unwrap();
        self.sandbox
            .script("env/bin/x86_64-conda-linux-gnu-c++", &format!("{body}\nexec g++ \"$@\""));
    }
}

/// The toolchain's errors and warnings, as `error no-hwloc`.
#[track_caller]
pub fn faults(ran: &Ran) -> Vec<String> {
    let of = |severity: &'static str| {
        let ids = ran.ids(severity).into_iter();
        ids.filter_map(move |id| Some(format!("{severity} {}", id.strip_prefix("toolchain.")?)))
    };
    of("error").chain(of("warning")).collect()
}

pub const NONE: [&str; 0] = [];

/// Gives a command the variables that the fixes of a report export and unset.
fn mended<'a>(command: &'a mut Command, ran: &Ran) -> &'a mut Command {
    let report = ran.json();
    let findings = report["findings"].as_array().unwrap().iter();
    for argv in findings.filter_map(|finding| finding["fix"]["commands"].as_array()).flatten() {
        match (argv[0].as_str().unwrap(), argv[1].as_str().unwrap()) {
            ("export", setting) => command.envs(setting.split_once('=')),
            ("unset", name) => command.env_remove(name),
            _ => command,
        };
    }
    command
}

fn outcome(ran: &Ran, id: &str) -> Value {
    let report = ran.json();
    report["checks"].as_array().unwrap().iter().find(|check| check["id"] == id).unwrap()["outcome"]
        .clone()
}

fn a_complete_machine_can_build() -> Done {
    let machine = Machine::new()?;
    let mut command = machine.doctor("--for build --arch sm89 --save saved.json");
    // conda's compilers set HOST, which the pkg-config crate takes for a cross build.
    let ran = command
        .env("CUDA_HOME", machine.toolkit("cuda")?)
        .env("HOST", "x86_64-conda")
        .finish()
        .exits(0);
    assert_eq!(faults(&ran), NONE);
    for id in ["no-compiler", "cpu-level", "no-hwloc", "no-libnuma", "host-compiler", "cuda-archs"]
    {
        assert_eq!(outcome(&ran, &format!("toolchain.{id}")), "pass", "{id}");
    }
    let saved = machine.sandbox.kt("doctor --from saved.json").finish().exits(0);
    saved.says("nvcc 13.5, NVRTC 13.5").says("pkg-config, hwloc 2.");
    machine.sandbox.doctor_from(json!({"host": {}}), "--for build").finish().exits(3);
    Ok(())
}

fn missing_pkg_config_and_hwloc_block_a_build_and_nothing_else() -> Done {
    let machine = Machine::new()?;
    let bare = |words| {
        let mut command = machine.doctor(words);
        command.env_remove("CMAKE_PREFIX_PATH").env("PATH", machine.sandbox.path("bin"));
        command
    };
    for program in ["as", "ld", "make"] {
        symlink(format!("/usr/bin/{program}"), machine.sandbox.path("bin").join(program)).unwrap();
    }
    let ran = bare("--for build").finish().exits(1);
    assert_eq!(faults(&ran)[..2], ["error no-pkg-config", "error no-hwloc"]);
    assert!(ran.fix("toolchain.no-pkg-config").concat().ends_with("install -y pkg-config"));
    assert!(ran.fix("toolchain.no-hwloc").concat().ends_with("install -y libhwloc-dev"));
    assert_eq!(faults(&bare("").finish().exits(0)), NONE);

    symlink("/usr/bin/pkg-config", machine.sandbox.path("bin/pkg-config")).unwrap();
    assert_eq!(faults(&bare("--for build").finish().exits(1))[0], "error no-hwloc");
    Ok(())
}

fn libraries_in_a_conda_prefix_are_reached_by_the_fix() -> Done {
    let machine = Machine::new()?;
    let doctor = || {
        let mut command = machine.doctor("--for build");
        command.env_remove("CMAKE_PREFIX_PATH").env("CONDA_PREFIX", &machine.deps);
        command
    };
    let ran = doctor().finish().exits(1).says("where pkg-config does not look");
    assert_eq!(faults(&mended(&mut doctor(), &ran).finish().exits(0)), NONE);
    Ok(())
}

fn a_pc_file_without_its_library_fails_the_trial() -> Done {
    let machine = Machine::new()?;
    let describe = |rest: &str| {
        machine
            .sandbox
            .write("pc/hwloc.pc", format!("Name: hwloc\nDescription: x\nVersion: 2.9\n{rest}\n"));
        machine
            .doctor("--for build")
            .env("PKG_CONFIG_PATH", machine.sandbox.path("pc"))
            .finish()
            .exits(1)
    };
    assert_eq!(
        faults(&describe("Libs: -lhwloc").says("hwloc.h: No such file")),
        ["error no-hwloc"]
    );
    assert_eq!(faults(&describe("Requires: libgone").says("libgone")), ["error no-hwloc"]);
    Ok(())
}

fn tools_that_are_missing_or_hang_are_named() -> Done {
    let machine = Machine::new()?;
    fs::remove_file(machine.sandbox.path("bin/cmake")).unwrap();
    let ran = machine.doctor("--for build").env("PATH", "/nowhere").finish().exits(1);
    let expected =
        ["error no-compiler", "error no-compiler", "error no-cmake", "error no-pkg-config"];
    assert_eq!(faults(&ran), expected);

    for name in ["cmake", "pkg-config", "nvcc", "cc"] {
        machine.sandbox.script(&format!("bin/{name}"), "exec sleep 600");
    }
    let hurried = |words| machine.doctor(words).env("KT_TIMEOUT_SCALE", "0.2").finish();
    assert_eq!(faults(&hurried("").exits(0)), NONE);
    let ran = hurried("--for build").exits(1);
    for id in ["toolchain.no-cmake", "toolchain.no-hwloc", "toolchain.no-nvcc"] {
        assert!(ran.finding(id)["evidence"].to_string().contains("did not finish"), "{id}");
    }
    Ok(())
}

fn an_old_cmake_blocks_only_what_needs_a_newer_one() -> Done {
    let machine = Machine::new()?;
    let with_cmake = |version: &str| {
        machine.sandbox.script("bin/cmake", &format!("echo cmake version {version}"));
        machine.doctor("--for build")
    };
    assert_eq!(faults(&with_cmake("3.10.2").finish()), ["error old-cmake"]);
    assert_eq!(
        with_cmake("3.22.1").finish().exits(0).finding("toolchain.old-cmake")["severity"],
        "note"
    );
    let ran = with_cmake("3.21.2").env("USE_BALANCE_SERVE", "1").finish().exits(1).says("3.25.2");
    assert!(ran.fix("toolchain.old-cmake").concat().contains("cmake>=3.26"));
    Ok(())
}

fn an_old_compiler_is_one_finding() -> Done {
    let machine = Machine::new()?;
    let doctor =
        || machine.doctor("--for build").env("CMAKE_ARGS", "-DUSE_CONDA_TOOLCHAIN=ON").finish();
    assert_eq!(faults(&doctor()), ["error no-compiler"]);
    machine.conda_compiler(
        "case \"$*\" in --version) echo 'c++ (GCC) 9.4.0'; exit;;\n\
         *c++20*|*-march*) echo 'c++: error: unrecognized command line option' >&2; exit 1;; esac",
    );
    let ran = doctor().says("gcc 9.4.0 is too old");
    assert_eq!(faults(&ran), ["error old-compiler"]);
    assert!(ran.fix("toolchain.old-compiler").concat().contains("gxx_linux-64"));
    Ok(())
}

fn an_old_assembler_is_caught_by_trial() -> Done {
    let machine = Machine::new()?;
    let assembler_without = |instruction: &str| {
        let refusal = format!("echo \"Error: no such instruction: {instruction}\" >&2; exit 1");
        let check =
            format!("for file; do :; done; if grep -q {instruction} \"$file\"; then {refusal}; fi");
        machine.sandbox.script("bin/as", &format!("{check}\nexec /usr/bin/as \"$@\""));
    };
    assembler_without("tdpbf16ps");
    assert_eq!(faults(&machine.doctor("--for build --arch amx").finish()), ["error cpu-level"]);
    assert_eq!(faults(&machine.doctor("--for build --arch avx2").finish()), NONE);

    // A newer GCC on Arrow Lake, where -march=native turns AVX-VNNI-INT8 on.
    assembler_without("vpdpbssd");
    machine.conda_compiler(r#"case "$*" in *-march=native*) set -- -D__AVXVNNIINT8__ "$@";; esac"#);
    let doctor = || {
        let mut command = machine.doctor("--for build");
        command.env("CMAKE_ARGS", "-DUSE_CONDA_TOOLCHAIN=ON");
        command
    };
    let ran = doctor().finish().exits(1).says("no such instruction: vpdpbssd");
    assert_eq!(faults(&mended(&mut doctor(), &ran).finish()), NONE);
    Ok(())
}

fn empty_submodules_are_found() -> Done {
    let machine = Machine::new()?;
    let sandbox = &machine.sandbox;
    let modules = ["pybind11", "sglang"]
        .map(|name| format!("[submodule]\r\n\tpath = third_party/{name}\r\n"));
    sandbox.write("src/.gitmodules", modules.concat());
    sandbox.write("src/kt-kernel/setup.py", "os.environ.get('CPUINFER_OF_A_LATER_RELEASE')");
    let lists = "project(kt_kernel_ext)\nadd_subdirectory(${HERE}/../third_party/pybind11 out)";
    sandbox.write("src/kt-kernel/CMakeLists.txt", lists);

    let archive = machine.doctor("--source src").finish().exits(1);
    assert!(archive.fix("toolchain.empty-submodule")[0].starts_with("git clone --recursive"));
    sandbox.write("src/.git/HEAD", "");
    let clone = machine
        .doctor("--source src/kt-kernel")
        .finish()
        .says("empty submodules: third_party/pybind11");
    assert!(
        clone.fix("toolchain.empty-submodule")[0]
            .ends_with("src submodule update --init --recursive")
    );

    sandbox.write("src/third_party/pybind11/CMakeLists.txt", "");
    let ran =
        machine.doctor("--source src").env("CPUINFER_OF_A_LATER_RELEASE", "1").finish().exits(0);
    assert_eq!(faults(&ran), NONE);
    assert_eq!(ran.finding("toolchain.empty-submodule")["severity"], "note");
    assert_eq!(faults(&machine.doctor("--source env").finish()), ["error not-a-checkout"]);
    Ok(())
}
