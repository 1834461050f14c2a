//! Links every CPU level that this C compiler can make into `kt`, and embeds the sources.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

#[path = "cpu/levels.rs"]
mod levels;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=kernels/kt.h");
    println!("cargo::rerun-if-changed=kernels/cpu");
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    fs::write(out.join("linked.rs"), link_levels()?)?;
    fs::write(out.join("sources.rs"), list_sources()?)?;
    Ok(())
}

/// Returns a Rust expression: the table of each level that was compiled.
fn link_levels() -> Result<String, Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=KT_REQUIRE_ALL_LEVELS");
    let all_required = env::var_os("KT_REQUIRE_ALL_LEVELS").is_some();
    let mut tables = String::new();
    for (index, (name, ..)) in levels::LEVELS.into_iter().enumerate() {
        let symbol = format!("kt_kernels_{name}");
        match compile(index, &symbol) {
            Ok(()) => writeln!(
                tables,
                "{{ unsafe extern \"C\" {{ static {symbol}: Table; }} &raw const {symbol} }},"
            )?,
            Err(error) if index == 0 || all_required => return Err(error.into()),
            Err(_) => println!(
                "cargo::warning=the C compiler cannot make the {name} kernels; kt is built without them"
            ),
        }
    }
    Ok(format!("[{tables}]"))
}

fn compile(level: usize, symbol: &str) -> Result<(), cc::Error> {
    let mut build = cc::Build::new();
    // Unoptimised kernels would make a debug build's smoke test crawl.
    build.opt_level(2).debug(false);
    // An older compiler warns about each pragma that it does not know.
    build.warnings(false).cargo_warnings(level == 0);
    build.flags(levels::flags(level)).define("kt_kernels", symbol);
    // zig's Clang does not turn on 512-bit registers along with AVX-512.
    if levels::flags(level).contains(&"-mavx512f") {
        build.flag_if_supported("-mevex512");
    }
    build.file(Path::new("kernels").join(levels::UNIT));
    build.try_compile(symbol)
}

/// Returns a Rust expression: the path and text of each C file.
fn list_sources() -> Result<String, Box<dyn Error>> {
    let mut paths = vec!["kt.h".to_owned()];
    for entry in fs::read_dir("kernels/cpu")? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if name.ends_with(".c") || name.ends_with(".h") {
            paths.push(format!("cpu/{name}"));
        }
    }
    paths.sort();
    let mut list = String::new();
    for path in paths {
        let file = format!("concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/kernels/\", {path:?})");
        writeln!(list, "({path:?}, include_str!({file})),")?;
    }
    Ok(format!("[{list}]"))
}
