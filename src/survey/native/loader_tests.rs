//! The model against glibc's own loader, on libraries compiled here.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::loader::{Problem, Process};
use super::search::Search;
use crate::formats::elf::tests::compile;
use crate::survey::Vars;

/// Opens each argument as Python would (`+` first means RTLD_GLOBAL), and prints the last error.
const OPENER: &str = r#"
    #include <dlfcn.h>
    #include <stdio.h>
    int main(int argc, char **argv) {
        for (int i = 1; i < argc; i++) {
            int global = argv[i][0] == '+';
            if (!dlopen(argv[i] + global, RTLD_NOW | (global ? RTLD_GLOBAL : RTLD_LOCAL))) puts(dlerror());
        }
    }
"#;
const OFFERS: &str = "int offered(void) { return 1; }";
const USES: &str = "int offered(void); int use(void) { return offered(); }";
const EMPTY: &str = "int other;";
const RPATH: &str = "-Wl,--disable-new-dtags,-rpath,$ORIGIN/good";
const RUNPATH: &str = "-Wl,--enable-new-dtags,-rpath,$ORIGIN/good";

struct Bench(tempfile::TempDir);

impl Bench {
    /// Holds `good/libdep.so`, which defines `offered`, and `stale/libdep.so`, which does not.
    fn new(opener_flags: &[&str]) -> Self {
        let bench = Self(tempfile::tempdir().unwrap());
        std::fs::write(bench.path("opener.c"), OPENER).unwrap();
        let mut cc = Command::new("cc");
        cc.current_dir(bench.0.path())
            .args(["opener.c", "-o", "opener", "-ldl"])
            .args(opener_flags);
        assert!(cc.status().unwrap().success());
        bench.library("good/libdep.so", OFFERS, &["-Wl,-soname,libdep.so"]);
        bench.library("stale/libdep.so", EMPTY, &["-Wl,-soname,libdep.so"]);
        bench
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn library(&self, name: &str, source: &str, flags: &[&str]) {
        compile(self.0.path(), name, source, flags);
    }

    fn versioned(&self, folder: &str, script: &str, source: &str) {
        std::fs::write(self.path("versions"), script).unwrap();
        self.library(
            &format!("{folder}/libdep.so"),
            source,
            &["-Wl,-soname,libdep.so,--version-script=versions"],
        );
    }

    /// Asserts that the model and the real loader both end in `expected`, which is empty for success.
    #[track_caller]
    fn agree(&self, variables: &[(&str, &str)], libraries: &[&str], expected: &str) {
        let absolute = |name: &str| self.path(name).to_str().unwrap().to_owned();
        let vars: Vars =
            variables.iter().map(|(name, value)| (name.to_string(), absolute(value))).collect();
        let mut opener = Command::new(self.path("opener"));
        let mut model = Process::start(&self.path("opener"), Search::new(&vars)).unwrap();
        let mut faults = Vec::new();
        for library in libraries {
            let path = absolute(library.trim_start_matches('+'));
            if library.starts_with('+') {
                faults.extend(model.open_global(Path::new(&path)));
                opener.arg(format!("+{path}"));
            } else {
                faults.extend(model.open(Path::new(&path)));
                opener.arg(path);
            }
        }
        let real =
            String::from_utf8(opener.env_clear().envs(&vars).output().unwrap().stdout).unwrap();
        let predicted = faults.first().map_or(String::new(), |fault| match &fault.problem {
            Problem::Damaged(_) => "file too short".into(),
            Problem::MissingLibrary(name) => format!("{name}: cannot open"),
            Problem::MissingVersion(need) => format!("version `{}' not found", need.name),
            Problem::UndefinedSymbols(symbols) => format!("undefined symbol: {}", symbols[0].name),
        });
        assert_eq!(predicted, expected, "the model");
        assert!(
            real.contains(expected) && real.is_empty() == expected.is_empty(),
            "the loader said `{real}`"
        );
    }
}

#[test]
fn library_path_comes_after_rpath_and_before_runpath() {
    let bench = Bench::new(&[]);
    bench.library("rpath.so", USES, &["-Lgood", "-ldep", RPATH]);
    bench.library("runpath.so", USES, &["-Lgood", "-ldep", RUNPATH]);
    bench.library("bare.so", USES, &["-Lgood", "-ldep"]);
    let stale = [("LD_LIBRARY_PATH", "stale")];
    bench.agree(&stale, &["rpath.so"], "");
    bench.agree(&[], &["runpath.so"], "");
    bench.agree(&stale, &["runpath.so"], "undefined symbol: offered");
    bench.agree(&[], &["bare.so"], "libdep.so: cannot open");
    bench.agree(&[("LD_LIBRARY_PATH", "good")], &["bare.so"], "");
    bench.agree(&[("LD_PRELOAD", "stale/libdep.so")], &["rpath.so"], "undefined symbol: offered");
}

#[test]
fn rpath_is_inherited_and_runpath_is_not() {
    let bench = Bench::new(&[]);
    bench.library("good/libmiddle.so", USES, &["-Lgood", "-ldep"]);
    bench.library("rpath.so", EMPTY, &["-Lgood", "-lmiddle", RPATH]);
    bench.library("runpath.so", EMPTY, &["-Lgood", "-lmiddle", RUNPATH]);
    bench.agree(&[], &["rpath.so"], "");
    bench.agree(&[], &["runpath.so"], "libdep.so: cannot open");
}

#[test]
fn the_interpreters_rpath_serves_every_extension_as_in_conda() {
    let bench = Bench::new(&["-Wl,--disable-new-dtags,-rpath,$ORIGIN/stale"]);
    bench.library("bare.so", USES, &["-Lgood", "-ldep"]);
    bench.library("runpath.so", USES, &["-Lgood", "-ldep", RUNPATH]);
    bench.agree(&[("LD_LIBRARY_PATH", "good")], &["bare.so"], "undefined symbol: offered");
    bench.agree(&[], &["runpath.so"], "");
}

#[test]
fn what_is_mapped_answers_by_soname_and_only_global_symbols_leak() {
    let bench = Bench::new(&[]);
    bench.library("bare.so", USES, &["-Lgood", "-ldep"]);
    bench.library("rpath.so", USES, &["-Lgood", "-ldep", RPATH]);
    bench.library("unlinked.so", USES, &[]);
    bench.agree(&[], &["good/libdep.so", "bare.so"], "");
    bench.agree(&[], &["stale/libdep.so", "rpath.so"], "undefined symbol: offered");
    bench.agree(&[], &["good/libdep.so", "unlinked.so"], "undefined symbol: offered");
    bench.agree(&[], &["+rpath.so", "unlinked.so"], "");
    // A sibling in the same load supplies it too, as for libtorch_nvshmem.
    bench.library(
        "both.so",
        EMPTY,
        &["-L.", "-l:unlinked.so", "-Lgood", "-ldep", RPATH, "-Wl,-rpath,$ORIGIN"],
    );
    bench.agree(&[], &["both.so"], "");
}

#[test]
fn weak_and_unused_symbols_may_be_undefined() {
    let bench = Bench::new(&[]);
    bench.library(
        "weak.so",
        "int offered(void) __attribute__((weak)); int use(void) { return offered(); }",
        &[],
    );
    bench.library("unused.so", EMPTY, &["-Wl,-u,offered"]);
    bench.agree(&[], &["weak.so", "unused.so"], "");
}

#[test]
fn symbols_bind_by_version() {
    let bench = Bench::new(&[]);
    let both = format!("{OFFERS} {EMPTY}");
    bench.versioned("new", "V1 { other; }; V2 { offered; };", &both);
    bench.versioned("old", "V1 { other; offered; };", &both);
    bench.versioned("moved", "V1 { offered; }; V2 { other; };", &both);
    let retired = r#"int old(void) { return 0; } __asm__(".symver old,offered@V2");"#;
    bench.versioned("hidden", "V1 { }; V2 { };", retired);
    bench.library("wants_v2.so", USES, &["-Lnew", "-ldep"]);
    bench.library("wants_any.so", USES, &["-Lgood", "-ldep"]);
    let from = |folder| [("LD_LIBRARY_PATH", folder)];
    bench.agree(&from("new"), &["wants_v2.so", "wants_any.so"], "");
    bench.agree(&from("old"), &["wants_v2.so"], "version `V2' not found");
    bench.agree(&from("moved"), &["wants_v2.so"], "undefined symbol: offered");
    bench.agree(&from("hidden"), &["wants_v2.so"], "");
    bench.agree(&from("hidden"), &["wants_any.so"], "undefined symbol: offered");
}

#[test]
fn a_foreign_file_is_passed_over_and_a_damaged_one_stops_the_search() {
    let bench = Bench::new(&[]);
    bench.library("runpath.so", USES, &["-Lgood", "-ldep", RUNPATH]);
    let stale = [("LD_LIBRARY_PATH", "stale")];
    let mut bytes = std::fs::read(bench.path("stale/libdep.so")).unwrap();
    bytes[18] = 183; // EM_AARCH64
    std::fs::write(bench.path("stale/libdep.so"), &bytes).unwrap();
    bench.agree(&stale, &["runpath.so"], "");
    std::fs::write(bench.path("stale/libdep.so"), &bytes[..20]).unwrap();
    bench.agree(&stale, &["runpath.so"], "file too short");
}
