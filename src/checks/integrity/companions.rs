//! Packages that import one by one, and refuse or fail to work together.

use super::case::{Case, Prediction, install};
use crate::checks::Check;
use crate::checks::native::predicted;
use crate::checks::packages::install_release;
use crate::report::{Action, Area, Finding, Fix, Page, Severity};
use crate::survey::imports::{DataclassClash, Gate, Problem, When, WrapperClash, top_of};
use crate::survey::python::Dependency;
use crate::words::list;

pub const REFUSED_VERSION: Check = Check {
    page: Page {
        id: "import.refused-version",
        area: Area::Packages,
        summary: "A package checks a companion's version when it starts, and refuses this one",
        explanation: "Installers only warn of a broken requirement, but some packages enforce \
            theirs: transformers on tokenizers, huggingface-hub and others, pydantic on \
            pydantic-core, flashinfer on its cubin and JIT cache packages, and sglang on its \
            kernels. A module that is compiled against NumPy checks its release too: one built \
            for NumPy 1 does not load under NumPy 2. `kt` reads each check from the installed files.",
    },
    run: |cx| predicted(cx, REFUSED_VERSION.page.id),
};

pub const DATACLASS_CLASH: Check = Check {
    page: Page {
        id: "import.dataclass-clash",
        area: Area::Packages,
        summary: "A config class of sglang cannot be defined on transformers 5",
        explanation: "transformers 5 makes every config class a dataclass. A class that is also \
            decorated with `@dataclass` is processed twice, and the import stops with `non-default \
            argument follows default argument`. sglang-kt 0.6.2 and 0.6.2.post1 have such a class; \
            later releases do not.",
    },
    run: |cx| predicted(cx, DATACLASS_CLASH.page.id),
};

pub const WRAPPER_MISMATCH: Check = Check {
    page: Page {
        id: "import.wrapper-mismatch",
        area: Area::Packages,
        summary: "sglang and kt-kernel disagree on the MoE wrapper's API",
        explanation: "sglang imports a name that this kt-kernel does not have, or passes arguments \
            that `KTMoEWrapper` does not take. sglang hides the failed import, and later claims \
            that kt-kernel is not installed; wrong arguments show only while the model loads. The \
            two must come from the same release.",
    },
    run: |cx| predicted(cx, WRAPPER_MISMATCH.page.id),
};

pub fn predictions(case: &Case) -> Vec<Prediction> {
    let gates = case.imports.gates.iter().filter_map(|gate| {
        // A real import does not reach the checks that the server makes as it starts.
        let component = if gate.when == When::ServerStart { "" } else { &gate.module };
        Some(Prediction::new(component, refusal(case, gate)?))
    });
    let clash = case
        .imports
        .dataclass_clash
        .iter()
        .map(|clash| Prediction::new("sglang", dataclass(case, clash)));
    // sglang hides this failure at import, so a real import cannot overrule it either.
    let wrapper = wrapper(case).map(|finding| Prediction::new("", finding));
    gates.chain(clash).chain(wrapper).collect()
}

fn refusal(case: &Case, gate: &Gate) -> Option<Finding> {
    let Gate { demands, file, .. } = gate;
    let bypassed = gate
        .bypass
        .as_ref()
        .and_then(|name| case.cx.snapshot.var(name))
        .is_some_and(|value| !value.is_empty());
    let installed = case.python.distribution(&demands.name);
    if bypassed
        || case.python.matching(demands).is_some()
        || (installed.is_none() && gate.when != When::Import)
    {
        return None;
    }
    let checker = case.owner(file).map_or_else(|| gate.module.clone(), ToString::to_string);
    let message = match installed {
        Some(installed) => {
            format!("{checker} refuses to start with {installed}: it needs {demands}")
        }
        None => format!("{checker} refuses to start without {demands}"),
    };
    // sglang checks flashinfer only where that is the attention back end.
    let certain = gate.when != When::ServerStart || !demands.name.starts_with("flashinfer");
    // If the checker is itself the stray one, it is what moves.
    let stray = file.package.as_ref().and_then(|package| case.unmet(package));
    // So it is if what it accepts suits nobody else.
    let newer = || case.owner(file).map(|owner| format!("{}>{}", owner.name, owner.version).into());
    let agreed = || case.wanted(&demands.name)?.and(demands).or_else(newer);
    let fix = match stray.or_else(agreed).unwrap_or_else(|| demands.clone()) {
        cache if cache.name == "flashinfer-jit-cache" => {
            Fix::new("remove the cache of another release").uninstall([cache.name])
        }
        wanted => install(&wanted),
    };
    let finding = REFUSED_VERSION.page.finding(Severity::error_if(certain), &demands.name, message);
    Some(case.under_damage(finding.evidence(format!("{file} makes this check")).fix(fix), [file]))
}

fn dataclass(case: &Case, clash: &DataclassClash) -> Finding {
    let DataclassClash { file, class, field, base } = clash;
    let (sglang, transformers) = (case.owner_name(file), case.owner_name(base));
    let message = format!(
        "{sglang} cannot be imported on {transformers}: its dataclass {class} raises a TypeError"
    );
    let mended: Dependency = "sglang-kt==0.6.2.post3".to_owned().into();
    let fix = match case.python.matching(&"sglang-kt>=0.6.2,<0.6.2.post3".to_owned().into()) {
        Some(_) => Fix::new("install the release of the same series that mends the class")
            .packages(Action::InstallAlone, [mended]),
        None => install_release(case.cx, "install a release that is made for transformers 5"),
    };
    case.finding(&DATACLASS_CLASH.page, "sglang", message)
        .evidence(format!(
            "{file} decorates {class} with @dataclass, and {base} has already made it one"
        ))
        .evidence(format!(
            "the second pass raises: non-default argument '{field}' follows default argument"
        ))
        .fix(fix)
}

fn wrapper(case: &Case) -> Option<Finding> {
    let by_name = case.imports.faults.iter().find_map(|fault| {
        let (Problem::MissingName(name), Some(statement)) = (&fault.problem, &fault.statement)
        else {
            return None;
        };
        (top_of(&fault.module) == "kt_kernel" && top_of(&statement.module) == "sglang")
            .then_some(())?;
        let evidence = format!("{}:{} has `{}`", statement.file, statement.line, statement.text);
        Some((&statement.file, fault.culprit.as_ref()?, format!("imports {name}"), evidence))
    });
    let by_arguments = || {
        let WrapperClash { caller, callee, unknown, omitted } =
            case.imports.wrapper_clash.as_ref()?;
        let what = match unknown.as_slice() {
            [] => format!("calls a KTMoEWrapper that needs no {}", list(omitted)),
            _ => format!("calls a KTMoEWrapper that takes {}", list(unknown)),
        };
        Some((caller, callee, what, format!("the call is in {caller}, and the class in {callee}")))
    };
    let (caller, callee, what, evidence) = by_name.or_else(by_arguments)?;
    let message = format!(
        "{} {what}, which {} does not have",
        case.owner_name(caller),
        case.owner_name(callee)
    );
    let fix =
        match case.unmet("kt-kernel").filter(|_| caller.package.as_deref() == Some("sglang-kt")) {
            Some(wanted) => install(&wanted),
            None => install_release(case.cx, "install sglang-kt and kt-kernel of one release"),
        };
    let finding =
        case.finding(&WRAPPER_MISMATCH.page, "sglang", message).evidence(evidence).fix(fix);
    Some(case.under_damage(finding, [callee, caller]))
}
