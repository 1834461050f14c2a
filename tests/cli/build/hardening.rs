//! Builds that are killed, crowded, short of room, or at the mercy of a bad compiler.

use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::{build, states, text, verified, wrapped_cc};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_kill_in_the_middle_harms_nothing,
        eight_builds_at_once_compile_each_target_once,
        a_read_only_store_is_used_but_not_written,
        a_full_disk_is_named_and_loses_nothing,
        the_cache_follows_xdg_and_needs_no_home,
        a_c_compiler_that_misbehaves_leaves_the_old_artifact,
        an_nvcc_that_misbehaves_is_a_finding,
        paths_may_hold_any_bytes,
    ]
}

fn names(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<_> = entries.map(|name| name.into_string().unwrap()).collect();
    names.sort();
    names
}

fn a_kill_in_the_middle_harms_nothing() -> Done {
    let sandbox = Sandbox::new();
    let out = sandbox.path("out");
    build(&sandbox, "--arch portable").finish().exits(0);
    let (entries, files) = (verified(&out), names(&out));

    let pipe = sandbox.path("compiling");
    stdout_of(Command::new("mkfifo").arg(&pipe));
    let half_done = format!("echo half >kt.out; exec sleep 600 >'{}'", pipe.display());
    let stuck = wrapped_cc(&sandbox, "stuck-cc", &half_done);
    for signal in [Signal::INT, Signal::KILL] {
        let mut command = build(&sandbox, "--arch portable");
        let mut child = command.env("CC", &stuck).stderr(Stdio::null()).spawn().unwrap();
        // The pipe opens when the compiler is at work, and ends when the compiler does.
        let mut compiler = fs::File::open(&pipe).unwrap();
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().code(), None);
        compiler.read_to_end(&mut Vec::new()).unwrap();
        assert_eq!(verified(&out), entries);
    }

    let next = build(&sandbox, "--arch portable,avx2").finish().exits(0);
    assert_eq!(states(&next), ["portable up-to-date", "avx2 built"]);
    let mut left = names(&out);
    left.retain(|name| !name.starts_with("avx2-"));
    assert_eq!(left, files);
    Ok(())
}

fn eight_builds_at_once_compile_each_target_once() -> Done {
    let sandbox = Sandbox::new();
    let log = sandbox.path("compilations");
    let counting = wrapped_cc(&sandbox, "counting-cc", &format!("echo >>'{}'", log.display()));
    let start = |index: usize| {
        let mut command = build(&sandbox, ["--arch portable", "--arch avx2"][index % 2]);
        command.env("CC", &counting).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let children: Vec<_> = (0..8).map(start).collect();
    for child in children {
        Ran::from(child.wait_with_output().unwrap()).exits(0);
    }
    assert_eq!(verified(&sandbox.path("out")).len(), 2);
    assert_eq!(fs::read_to_string(log).unwrap().lines().count(), 2);
    Ok(())
}

/// Runs a script, in which `$0` is kt, where it may mount: permissions do not stop root.
fn with_own_mounts(sandbox: &Sandbox, script: &str) -> Result<Ran, Skip> {
    let unshare = |script: &str| {
        let words = ["--map-root-user", "--mount", "sh", "-ec", script, KT];
        sandbox.command("unshare").args(words).finish()
    };
    match unshare("mkdir -p probe; mount -t tmpfs none probe").code {
        Some(0) => Ok(unshare(script)),
        _ => Err(Skip("user namespaces cannot mount here".into())),
    }
}

fn a_read_only_store_is_used_but_not_written() -> Done {
    let sandbox = Sandbox::new();
    build(&sandbox, "--arch portable").finish().exits(0);
    let script = r#"mount --bind -o ro out out; "$0" build --artifacts out --format json --arch"#;
    with_own_mounts(&sandbox, &format!("{script} portable"))?.exits(0);
    let ran = with_own_mounts(&sandbox, &format!("{script} portable,avx2,avx512"))?.exits(1);
    assert_eq!(states(&ran), ["portable up-to-date", "avx2 failed", "avx512 failed"]);
    assert_eq!(ran.ids("error"), ["build.cannot-write"]);
    ran.says("Read-only file system");
    Ok(())
}

fn a_full_disk_is_named_and_loses_nothing() -> Done {
    let sandbox = Sandbox::new();
    build(&sandbox, "--arch portable").finish().exits(0);
    let entries = verified(&sandbox.path("out"));
    // With no room at all, and with room for the sources but not for the compiler's work.
    for spare_kib in [0, 160] {
        let script = format!(
            r#"mkdir -p small; mount -t tmpfs -o size=$(($(du -sk out | cut -f1) + {spare_kib}))k none small
            cp out/* small; trap 'rm -rf after; cp -r small after' EXIT
            "$0" build --artifacts small --format json --arch avx2"#
        );
        let ran = with_own_mounts(&sandbox, &script)?.exits(1);
        assert_eq!(ran.ids("error"), ["build.cannot-write"], "{ran}");
        assert_eq!(verified(&sandbox.path("after")), entries);
    }
    Ok(())
}

fn the_cache_follows_xdg_and_needs_no_home() -> Done {
    let sandbox = Sandbox::new();
    let mut command = sandbox.kt("build --arch portable");
    command.env_remove("HOME").env("XDG_CACHE_HOME", sandbox.path("xdg")).finish().exits(0);
    verified(&sandbox.path("xdg/kt-preflight/artifacts"));

    // As in a container that is run with an arbitrary user id.
    let stranger = r#"unset HOME; unshare --map-user=54321 "$0""#;
    let ran = with_own_mounts(&sandbox, &format!("{stranger} build --format json"))?.exits(1);
    assert!(text(&ran.finding("build.cannot-write")["fix"]["summary"]).contains("--artifacts"));
    with_own_mounts(&sandbox, &format!("{stranger} preflight"))?.exits(0);
    Ok(())
}

fn a_c_compiler_that_misbehaves_leaves_the_old_artifact() -> Done {
    let sandbox = Sandbox::new();
    let noisy = sandbox.script(
        "noisy-cc",
        "yes 'error 1.2 \x1b[2J' | head -c 3000000 | tee /dev/stderr\nexec cc \"$@\"",
    );
    build(&sandbox, "--arch portable").env("CC", noisy).finish().exits(0);
    let entries = verified(&sandbox.path("out"));
    for (body, told) in [
        ("exec sleep 600", "did not finish"),
        ("kill -SEGV $$", "SIGSEGV"),
        ("echo 'fatal error: no stdio.h' >&2; exit 1", "no stdio.h"),
        ("exit 0", "wrote no output"),
        ("cp /bin/true kt.out; exit 0", "wrote no x86-64 library"),
    ] {
        let mut command = build(&sandbox, "--arch portable");
        command.env("CC", wrapped_cc(&sandbox, "bad-cc", body));
        let scale = if body.contains("sleep") { "0.03" } else { "1" };
        let ran = command.env("KT_TIMEOUT_SCALE", scale).finish().exits(1).says(told);
        assert_eq!(ran.ids("error").len(), 1);
        assert_eq!(verified(&sandbox.path("out")), entries);
    }
    Ok(())
}

fn an_nvcc_that_misbehaves_is_a_finding() -> Done {
    let sandbox = Sandbox::new();
    let real = cuda_tool("nvcc")?;
    let with_nvcc = |before: &str| {
        sandbox.script("cuda/bin/nvcc", &format!("{before}\nexec '{}' \"$@\"", real.display()));
        let mut command = build(&sandbox, "--arch sm75 --compiler nvcc");
        command.env("CUDA_HOME", sandbox.path("cuda"));
        command
    };
    let hung = with_nvcc("exec sleep 600").env("KT_TIMEOUT_SCALE", "0.05").finish().exits(1);
    assert!(hung.finding("build.no-compiler")["evidence"].to_string().contains("did not finish"));
    let crashed = with_nvcc(r#"case "$*" in *kt.cu*) kill -ABRT $$;; esac"#).finish().exits(1);
    assert!(text(&crashed.finding("build.compile-failed")["message"]).contains("SIGABRT"));
    with_nvcc("echo 'Loading module cuda, release notes at 9'; echo noise >&2").finish().exits(0);
    assert_eq!(verified(&sandbox.path("out"))[0]["compiler"]["version"], "13.5");
    Ok(())
}

fn paths_may_hold_any_bytes() -> Done {
    let sandbox = Sandbox::new();
    let odd = sandbox.path(OsStr::from_bytes(b"-\xff\xfe \xe6\xa8\xa1 'q'"));
    fs::create_dir(&odd).unwrap();
    std::os::unix::fs::symlink("/usr/bin/gcc", odd.join("gcc")).unwrap();
    stdout_of(
        Command::new("cp").arg("-al").arg(cached("nvrtc-12.1/nvidia/cuda_nvrtc/lib")?).arg(&odd),
    );
    for state in ["built", "up-to-date"] {
        let mut command = sandbox.kt("build --arch portable,sm75 --format json --artifacts");
        command.arg(odd.join("out")).env("CC", odd.join("gcc")).env("CUDA_HOME", &odd);
        let ran = command.env("TMPDIR", &odd).finish().exits(0);
        assert_eq!(states(&ran), [format!("portable {state}"), format!("sm75 {state}")]);
    }
    assert_eq!(verified(&odd.join("out")).len(), 2);
    Ok(())
}
