//! Which packages are installed, and whether their versions go together.

mod known_bad;
mod requirements;
pub mod torch_builds;

use super::{Check, Context, Group};
use crate::knowledge::stack::STACK;
use crate::report::{
    Area, Fix, Installer, Outcome, Page, Report, Severity, found, not_applicable, pass,
};
use crate::survey::Fact;
use crate::survey::python::{Distribution, Python};
use crate::words::list;

pub const GROUP: Group = Group {
    checks: &[
        NOT_INSTALLED,
        torch_builds::CPU_TORCH,
        known_bad::KNOWN_BAD,
        requirements::CONFLICTING_PINS,
        requirements::VERSION_CONFLICT,
        requirements::MISSING,
    ],
    describe,
};

/// KTransformers' own packages, whose pins outrank those of everything that they pull in.
const ROOTS: [&str; 4] = ["ktransformers", "kt-kernel", "sglang-kt", "sglang"];
const SHOWN: [&str; 7] = [
    "sgl-kernel",
    "torch",
    "transformers-kt",
    "transformers",
    "tokenizers",
    "flashinfer-python",
    "triton",
];

pub fn roots(python: &Python) -> impl Iterator<Item = &Distribution> {
    ROOTS.iter().filter_map(|name| python.distribution(name))
}

/// The installed packages of the stack, in the order in which they are shown.
pub fn stack(python: &Python) -> impl Iterator<Item = &Distribution> {
    roots(python).chain(SHOWN.iter().filter_map(|name| python.distribution(name)))
}

pub fn is_installed(python: &Python) -> bool {
    roots(python).any(|root| root.name == "kt-kernel" || root.name == "ktransformers")
}

fn describe(cx: &Context, report: &mut Report) {
    let Ok(python) = cx.python() else { return };
    let cuda = python.torch.get().and_then(|torch| torch.cuda);
    let line = list(stack(python).map(|package| match cuda {
        Some(cuda) if package.name == "torch" => format!("{package} (CUDA {cuda})"),
        _ => package.to_string(),
    }));
    report
        .summarise(Area::Packages, if line.is_empty() { "none of the stack".into() } else { line });
}

/// Installs the prescribed release: in this environment if it can take it, else in a new one.
pub fn install_release(cx: &Context, summary: &str) -> Fix {
    let takes_it = |python: &&Python| {
        let (major, minor) = python.minor_version();
        STACK.release.pythons.contains(&format!("{major}.{minor}")) && !python.externally_managed
    };
    let Some(python) = cx.snapshot.python.get().filter(takes_it) else {
        return new_environment(cx);
    };
    // An original and its fork share files, and removing the original takes the fork's with it.
    let replaced = STACK.forks.iter().filter(|row| python.distribution(&row.original).is_some());
    let replaced = replaced.flat_map(|row| [&row.original, &row.fork.name]);
    let replaced: Vec<_> = replaced.filter(|name| python.distribution(name).is_some()).collect();
    let fix = Fix::new(summary);
    let fix = if replaced.is_empty() { fix } else { fix.uninstall(replaced) };
    Fix { sets_all_versions: true, ..fix.install([&STACK.release.requirement]) }
}

pub fn new_environment(cx: &Context) -> Fix {
    let (release, python) = (&STACK.release, cx.snapshot.python.get());
    let ours =
        |wanted: &&String| python.is_some_and(|p| p.version.starts_with(&format!("{wanted}.")));
    let version = release.pythons.iter().find(ours).unwrap_or(&release.pythons[0]);
    let fix = Fix::new(format!(
        "install KTransformers in a new environment; its wheels are for Python {}",
        release.pythons.join(" and ")
    ));
    match python.map(|python| (&python.installer, &python.conda)) {
        Some((Installer::Uv(uv), _)) => fix
            .command([uv, "venv", "--python", version, "kt-env"])
            .command([uv, "pip", "install", "--python", "kt-env", &release.requirement]),
        Some((_, Some(conda))) => fix
            .command([
                conda,
                "create",
                "--yes",
                "--prefix",
                "./kt-env",
                &format!("python={version}"),
                "pip",
            ])
            .command(["kt-env/bin/pip", "install", &release.requirement]),
        _ => fix.command([&format!("python{version}"), "-m", "venv", "kt-env"]).command([
            "kt-env/bin/pip",
            "install",
            &release.requirement,
        ]),
    }
}

const NOT_INSTALLED: Check = Check {
    page: Page {
        id: "packages.not-installed",
        area: Area::Packages,
        summary: "KTransformers is not installed in this environment",
        explanation: "Neither kt-kernel nor ktransformers is on the interpreter's search path. \
            This is a warning, and an error with `--python`, a launch command or `--require \
            install`. The fix installs `ktransformers[sglang]`, because `kt-kernel sglang-kt` \
            alone lack a part of sgl_kernel's binaries.",
    },
    run: not_installed,
};

fn not_installed(cx: &Context) -> Outcome {
    let evidence = match &cx.snapshot.python {
        Fact::Absent => "there is no active environment, no ./.venv and no python3 on PATH".into(),
        _ if is_installed(cx.python()?) => return pass(list(roots(cx.python()?))),
        _ => format!("{} finds neither kt-kernel nor ktransformers", cx.python()?.executable),
    };
    if cx.intent.building() && !cx.intent.needs_install() {
        return not_applicable("it is about to be built");
    }
    let severity = Severity::error_if(cx.intent.needs_install());
    let finding =
        NOT_INSTALLED.page.finding(severity, "kt-kernel", "KTransformers is not installed");
    // Such an environment serves something else, which KTransformers' forks would overwrite.
    let python = cx.snapshot.python.get();
    let in_the_way = STACK.forks.iter().find_map(|row| python?.distribution(&row.original));
    found(match in_the_way {
        Some(original) => finding
            .evidence_from([evidence, format!("installing it here would overwrite {original}")])
            .fix(new_environment(cx)),
        // Nothing of it is there to be at fault, so the other fixes need not wait for this one.
        None => finding
            .evidence(evidence)
            .fix(Fix { sets_all_versions: false, ..install_release(cx, "install KTransformers") }),
    })
}
