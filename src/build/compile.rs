//! Runs one recipe in a scratch folder, and checks what came of it.

use std::fs;
use std::io;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use object::{Object, ObjectSymbol};

use super::manifest::{self, Entry, Stored};
use super::recipe::{self, CUDA_UNIT, Program, Recipe};
use super::{nvrtc, pages, ptxas, store};
use crate::kernels;
use crate::process::{self, End, Finished, Scratch};
use crate::report::{Finding, Fix};
use crate::survey::toolchain::complaints;

const DEADLINE: Duration = Duration::from_secs(180);
const OUTPUT: &str = "kt.out";
/// The name under which `nvcc --keep` leaves it.
const PTX: &str = "kt.ptx";

/// An artifact that is ready to be published.
pub struct Staged {
    pub entry: Entry,
    /// In the order of `Entry::files`.
    pub contents: Vec<Vec<u8>>,
}

pub fn compile(recipe: &Recipe, staging: &Path) -> Result<Staged, Box<Finding>> {
    let store = staging.parent().unwrap_or(staging);
    let scratch = unpack(recipe, staging).map_err(|error| store::unwritable(store, &error))?;
    let finished = run(recipe, scratch.path())
        .map_err(|error| failure(recipe, &format!("could not start: {error}")))?;
    if ["No space left on device", "Disk quota exceeded"]
        .iter()
        .any(|full| finished.stderr.contains(full))
    {
        return Err(store::unwritable(store, &"no space is left on the device"));
    }
    if !finished.succeeded() {
        return Err(diagnose(recipe, &finished).into());
    }
    collect(recipe, scratch.path(), &finished).map_err(|what| failure(recipe, what).into())
}

fn unpack(recipe: &Recipe, staging: &Path) -> io::Result<Scratch> {
    let scratch = Scratch::new_in(staging)?;
    for (name, text) in recipe::sources(recipe.target) {
        let path = scratch.path().join(name);
        fs::create_dir_all(path.parent().unwrap_or(scratch.path()))?;
        fs::write(path, text)?;
    }
    Ok(scratch)
}

/// Every name is relative: nvcc passes names through a shell, and the output should not hold any.
fn run(recipe: &Recipe, folder: &Path) -> io::Result<Finished> {
    let mut command = match &recipe.program {
        Program::C(compiler) => {
            let mut command = Command::new(&**compiler);
            command.args(&recipe.flags).args([kernels::UNIT, "-o", OUTPUT]);
            command
        }
        Program::Nvcc(nvcc) => {
            let mut command = Command::new(&**nvcc);
            command.args(&recipe.flags).args(["--keep", CUDA_UNIT, "-o", OUTPUT]);
            let host = std::env::var_os("CUDAHOSTCXX").filter(|host| !host.is_empty());
            command.args(host.into_iter().flat_map(|host| ["-ccbin".into(), host]));
            command
        }
        Program::Nvrtc(library) => {
            let job = nvrtc::Job {
                source: CUDA_UNIT.into(),
                flags: recipe.flags.clone(),
                cubin: OUTPUT.into(),
                ptx: PTX.into(),
            };
            return nvrtc::compile(library, job, folder, DEADLINE);
        }
    };
    process::run(command.current_dir(folder).env("TMPDIR", ".").env("LC_ALL", "C"), DEADLINE)
}

/// The error says what the compiler did wrong, though it claimed success.
fn collect(recipe: &Recipe, folder: &Path, finished: &Finished) -> Result<Staged, &'static str> {
    let binary = fs::read(folder.join(OUTPUT)).map_err(|_| "wrote no output")?;
    let stem = store::stem(recipe.target, &manifest::sha256(&binary));
    let on_gpu = recipe.target.gpu().is_some();
    let mut entry = Entry {
        target: recipe.target,
        file: Stored::of(format!("{stem}.{}", if on_gpu { "cubin" } else { "so" }), &binary),
        ptx: None,
        compiler: recipe.compiler.clone(),
        flags: recipe.flags.clone(),
        source_sha256: recipe::source_sha256(recipe.target),
        fp8_mma: false,
        kernels: Vec::new(),
    };
    if !on_gpu {
        return match is_kernel_library(&binary) {
            true => Ok(Staged { entry, contents: vec![binary] }),
            false => Err("wrote no x86-64 library of the kernels"),
        };
    }
    if !is_cubin(&binary) {
        return Err("wrote no cubin");
    }
    let ptx = fs::read_to_string(folder.join(PTX)).map_err(|_| "wrote no PTX")?;
    entry.ptx = Some(Stored::of(format!("{stem}.ptx"), ptx.as_bytes()));
    entry.fp8_mma = ptx.lines().any(|line| line.contains("mma.sync") && line.contains(".e4m3"));
    entry.kernels = ptxas::kernels(&finished.stderr);
    Ok(Staged { entry, contents: vec![binary, ptx.into_bytes()] })
}

fn is_kernel_library(binary: &[u8]) -> bool {
    object::File::parse(binary).is_ok_and(|file| {
        file.architecture() == object::Architecture::X86_64
            && file.dynamic_symbols().any(|symbol| symbol.name() == Ok("kt_kernels"))
    })
}

fn is_cubin(binary: &[u8]) -> bool {
    const EM_CUDA: [u8; 2] = 190u16.to_le_bytes();
    object::File::parse(binary).is_ok() && binary.get(18..20) == Some(&EM_CUDA)
}

fn failure(recipe: &Recipe, what: &str) -> Finding {
    let Recipe { target, compiler, .. } = recipe;
    let fix = match recipe.program {
        Program::C(_) => "mend the compiler, or name another in CC",
        Program::Nvcc(_) => "mend nvcc as `kt doctor --for build` says, or use --compiler nvrtc",
        Program::Nvrtc(_) => "reinstall the NVRTC package, or use --compiler nvcc",
    };
    pages::FAILED
        .error(target, format!("{target} was not built: {compiler} {what}"))
        .evidence(format!("{} {}", compiler.path, recipe.flags.join(" ")))
        .fix(Fix::new(fix))
}

fn diagnose(recipe: &Recipe, finished: &Finished) -> Finding {
    const NOT_KNOWN: [&str; 5] = [
        "unrecognized command-line option",
        "unrecognized command line option",
        "unknown argument",
        "unsupported option",
        "no such instruction",
    ];
    let said = complaints(finished);
    let is_too_old = matches!(finished.end, End::Exited(_))
        && NOT_KNOWN.iter().any(|phrase| finished.stderr.contains(phrase));
    match recipe.target.cpu().filter(|_| is_too_old) {
        Some(level) => {
            let needed = kernels::oldest_compilers(level);
            let message =
                format!("{} cannot compile for {level}: that takes {needed}", recipe.compiler);
            let fix = Fix::new("name a newer compiler in CC, with binutils of its age");
            pages::UNSUPPORTED.error(level, message).evidence_from(said).fix(fix)
        }
        None => failure(recipe, &finished.end.to_string()).evidence_from(said),
    }
}
