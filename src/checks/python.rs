use pep440_rs::{Version, VersionSpecifiers};

use super::packages::{self, new_environment};
use super::{Check, Context, Group};
use crate::report::{Area, Fix, Installer, Outcome, Page, Report, Severity, found, judged, pass};
use crate::survey::Fact;

pub const GROUP: Group = Group { checks: &[BROKEN, UNSUPPORTED, SHADOWED_COMMAND], describe };

fn describe(cx: &Context, report: &mut Report) {
    let line = match &cx.snapshot.python {
        Fact::Present(python) => {
            let kind = match (&python.conda, python.is_venv()) {
                (Some(_), _) => "conda",
                (None, true) => "venv",
                (None, false) => "system",
            };
            let installer = match python.installer {
                Installer::Pip => "pip",
                Installer::Uv(_) => "uv",
                Installer::Missing => "no installer",
            };
            format!("{} at {} ({kind}, {installer})", python.version, python.executable)
        }
        Fact::Absent => "none".into(),
        Fact::Failed(_) => "does not run".into(),
        Fact::NotCollected => return,
    };
    report.summarise(Area::Python, line);
}

const BROKEN: Check = Check {
    page: Page {
        id: "python.broken",
        area: Area::Python,
        summary: "The interpreter does not start, or does not answer",
        explanation: "`kt` runs the interpreter once, to learn its version and search path. A \
            virtual environment breaks when the Python that it links to is removed or upgraded, \
            and any interpreter breaks under a wrong PYTHONHOME. Nothing else about the \
            environment can be judged until it runs.",
    },
    run: broken,
};

fn broken(cx: &Context) -> Outcome {
    let Fact::Failed(cause) = &cx.snapshot.python else {
        return pass(format!("{} answers", cx.python()?.executable));
    };
    let fix = match cx.snapshot.var("PYTHONHOME") {
        Some(_) => Fix::new("PYTHONHOME moves the standard library: unset it").unset("PYTHONHOME"),
        None => Fix::new("create the environment again, or name a working one with --python"),
    };
    let severity = Severity::error_if(cx.intent.needs_install() || cx.intent.python_named);
    found(BROKEN.page.finding(severity, "python", format!("the interpreter {cause}")).fix(fix))
}

const UNSUPPORTED: Check = Check {
    page: Page {
        id: "python.unsupported",
        area: Area::Python,
        summary: "A KTransformers package declares that it does not support this Python",
        explanation: "Installers refuse such a package, so it was forced in, or the interpreter \
            was changed under it afterwards.",
    },
    run: unsupported,
};

fn unsupported(cx: &Context) -> Outcome {
    let python = cx.python()?;
    let version = python.version.parse::<Version>().ok();
    let refusal = packages::roots(python).find_map(|root| {
        let range = root.requires_python.as_deref()?;
        let allowed = range.parse::<VersionSpecifiers>().ok()?.contains(version.as_ref()?);
        let message = format!("{root} requires Python {range}, and this is {}", python.version);
        (!allowed).then(|| UNSUPPORTED.page.warning(&root.name, message).fix(new_environment(cx)))
    });
    judged(refusal, format!("no KTransformers package refuses Python {}", python.version))
}

const SHADOWED_COMMAND: Check = Check {
    page: Page {
        id: "python.shadowed-command",
        area: Area::Python,
        summary: "The `kt` on PATH is kt-kernel's own command",
        explanation: "kt-kernel installs a command that is also named `kt`, and it comes first \
            inside its environment. This program is installed as `kt-preflight` too, with the \
            same subcommands.",
    },
    run: shadowed_command,
};

fn shadowed_command(cx: &Context) -> Outcome {
    let shadow = cx.snapshot.host.upstream_kt.as_ref().map(|path| {
        let note = SHADOWED_COMMAND
            .page
            .note("kt", "another `kt`, kt-kernel's own, shadows this program on PATH");
        note.evidence(format!("`kt` runs {path}"))
            .fix(Fix::new("call this program as `kt-preflight`"))
    });
    judged(shadow, "kt-kernel's `kt` is not first on PATH")
}
