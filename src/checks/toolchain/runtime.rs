//! What Triton needs: it compiles a small C module for each kernel that it launches.

use super::{is_installed, packages, toolchain};
use crate::checks::{Check, Context};
use crate::report::{
    Area, Fix, Outcome, PackageManager, Page, Severity, found, not_applicable, pass,
};
use crate::survey::Fact;
use crate::survey::python::Python;

pub const NO_PYTHON_HEADERS: Check = Check {
    page: Page {
        id: "toolchain.no-python-headers",
        area: Area::Toolchain,
        summary: "Python.h is missing",
        explanation: "Distributions keep Python's headers in a package of their own. A source \
            build needs them, and so does serving from wheels: Triton compiles a C module at the \
            first kernel launch, and the server dies during warm-up with \"Python.h: No such file \
            or directory\".",
    },
    run: no_python_headers,
};

fn no_python_headers(cx: &Context) -> Outcome {
    let (tools, python) = (toolchain(cx)?, cx.python()?);
    let building = cx.intent.building();
    if !building && !is_installed(cx, &["triton"]) {
        return not_applicable("Triton is not installed");
    }
    if !matches!(tools.python_header, Fact::Absent) {
        return pass(tools.python_header.needed("Python.h")?.to_string());
    }
    let needer = if building { "the build needs it" } else { "Triton needs it to launch a kernel" };
    let severity = Severity::error_if(building || is_installed(cx, &["sglang", "sglang-kt"]));
    let finding = NO_PYTHON_HEADERS.page.finding(
        severity,
        "Python.h",
        format!("Python.h is missing, and {needer}"),
    );
    found(finding.evidence(format!("it is not in {}", python.include)).fix(get_headers(cx, python)))
}

/// The package is named after the version, which `SystemPackage` cannot say.
fn get_headers(cx: &Context, python: &Python) -> Fix {
    if python.base_prefix != "/usr" {
        return Fix::new(format!(
            "reinstall the Python in {}, which should have them",
            python.base_prefix
        ));
    }
    let (major, minor) = python.minor_version();
    let host = &cx.snapshot.host;
    let commands = match host.package_manager {
        PackageManager::Apt => {
            vec!["apt-get update".into(), format!("apt-get install -y python{major}.{minor}-dev")]
        }
        PackageManager::Dnf => vec![format!("dnf install -y {}/Python.h", python.include)],
        PackageManager::Zypper => vec![format!("zypper install -y python{major}{minor}-devel")],
        PackageManager::Pacman => vec!["pacman -S python".into()],
    };
    let sudo = (!host.root).then_some("sudo");
    let add = |fix: Fix, command: &String| fix.command(sudo.into_iter().chain(command.split(' ')));
    commands.iter().fold(Fix::new("install Python's development package"), add)
}

pub const NO_TRITON_COMPILER: Check = Check {
    page: Page {
        id: "toolchain.no-triton-compiler",
        area: Area::Toolchain,
        summary: "Triton has no C compiler",
        explanation: "Triton compiles a C module for each kernel that is not in its cache, with \
            `CC`, or else `gcc` or `clang` from PATH. Slim and runtime images have none, and the \
            server dies during warm-up with \"Failed to find C compiler\". It is judged only where \
            there is a GPU to serve on.",
    },
    run: no_triton_compiler,
};

fn no_triton_compiler(cx: &Context) -> Outcome {
    let tools = toolchain(cx)?;
    if !is_installed(cx, &["triton"]) || cx.sms().is_empty() {
        return not_applicable("no Triton kernel will be compiled");
    }
    if !matches!(tools.triton_cc, Fact::Absent) {
        return pass(tools.triton_cc.needed("C compiler")?.to_string());
    }
    let (evidence, fix) = match tools.settings.0.get("CC") {
        Some(value) => (
            format!("Triton runs CC as one program, and `{value}` is none"),
            Fix::new("let Triton find gcc by itself").unset("CC"),
        ),
        None => (
            "CC is unset, and PATH has neither gcc nor clang".into(),
            Fix::new("install one").system([packages::C_COMPILER]),
        ),
    };
    let finding = NO_TRITON_COMPILER
        .page
        .warning("triton", "Triton has no C compiler, and needs one to launch a kernel");
    found(
        finding
            .evidence(evidence)
            .fix(fix)
            .caused_by_subject(super::host::NO_COMPILER.page.id, "c++"),
    )
}
