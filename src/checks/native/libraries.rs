//! Names the cause of each library's failure to load, and what would mend it.

use std::path::Path;

use super::pages::{
    DAMAGED_LIBRARY, MISSING_LIBRARY, MISSING_NVIDIA_WHEEL, OLD_GLIBC, OLD_LIBSTDCXX,
    OLD_NVIDIA_WHEEL, SHADOWED_LIBRARY, UNDEFINED_SYMBOL,
};
use super::{device, torch};
use crate::checks::integrity::case::{Case, Prediction, install, module_of, reinstall, without};
use crate::checks::integrity::wrong_python;
use crate::formats::elf::symbol;
use crate::knowledge::imports::IMPORTS;
use crate::report::{Finding, Fix, Page, Step};
use crate::survey::native::{
    Cause, Intruder, LoadFailure, Native, Provider, is_driver_library, is_torch_library,
};
use crate::survey::python::Distribution;

pub fn predictions(case: &Case) -> Vec<Prediction> {
    let Some(native) = case.imports.native.get() else { return Vec::new() };
    let mut predictions: Vec<Prediction> = Vec::new();
    let failures = native
        .failures
        .iter()
        .filter(|failure| device::is_used(case, native, failure.build.as_deref()));
    let failures = failures.filter(|failure| !blames_driver(failure));
    let found = failures.map(|failure| {
        let listed = match &failure.cause {
            Cause::MissingLibrary { listed, .. } => listed.as_ref(),
            _ => None,
        };
        let files = listed
            .into_iter()
            .chain(failure.provider.iter().map(|provider| &provider.file))
            .chain([&failure.file]);
        Prediction::new(
            &failure.component,
            case.under_damage(finding(case, native, failure), files),
        )
    });
    let absent_build =
        device::absent_build(case).map(|finding| Prediction::new("sgl_kernel", finding));
    for prediction in found.chain(torch::refusals(case, native)).chain(absent_build) {
        if predictions.iter().any(|earlier| earlier.finding.message == prediction.finding.message) {
            continue;
        }
        predictions.push(prediction);
    }
    let harmless = native
        .intruders
        .first()
        .filter(|_| native.failures.iter().all(|failure| failure.intruder.is_none()));
    predictions
        .extend(harmless.map(|first| Prediction::new("", harmless_intruders(case, first, native))));
    predictions
}

/// Whether the driver's own library lacks something; `device` reports that.
pub fn blames_driver(failure: &LoadFailure) -> bool {
    failure.intruder.is_none()
        && failure.provider.as_ref().is_some_and(|provider| is_driver_library(&provider.name))
}

/// One failure, with the words that its findings share.
pub struct Suit<'a> {
    pub case: &'a Case<'a>,
    pub failure: &'a LoadFailure,
    /// The module that the failing file belongs to.
    pub module: &'a str,
}

impl Suit<'_> {
    pub fn owner(&self) -> Option<&Distribution> {
        self.case.owner(&self.failure.file)
    }

    /// `sgl_kernel 0.3.21`, or `sgl_kernel of kt-kernel 0.7.2`.
    pub fn name(&self) -> String {
        match self.owner() {
            Some(owner) if owner.name == self.module.replace('_', "-") => {
                format!("{} {}", self.module, owner.version)
            }
            Some(owner) if IMPORTS.is_component(self.module) => {
                format!("{} of {owner}", self.module)
            }
            Some(owner) => owner.to_string(),
            None => self.module.into(),
        }
    }

    pub fn finding(&self, page: Page, message: String) -> Finding {
        let subject =
            if IMPORTS.is_component(self.module) { self.module } else { &self.failure.component };
        page.finding(self.case.severity(&self.failure.component), subject, message)
            .evidence_from(self.evidence())
    }

    fn evidence(&self) -> Vec<String> {
        let LoadFailure { file, cause, provider, .. } = self.failure;
        let provider = provider.as_ref().map(|provider| &provider.file);
        match cause {
            Cause::Damaged(how) => vec![format!("{file} {how}")],
            Cause::MissingLibrary { name, .. } => {
                vec![format!("{file} needs {name}, which the loader cannot find")]
            }
            Cause::MissingVersion { version, newest } => {
                let has = newest
                    .as_ref()
                    .map_or("does not define it".into(), |newest| format!("stops at {newest}"));
                [format!("{file} needs version {version}")]
                    .into_iter()
                    .chain(provider.map(|file| format!("{file} {has}")))
                    .collect()
            }
            Cause::UndefinedSymbol { symbol: name, others, near } => {
                let more = if *others > 0 { format!(", and {others} more") } else { String::new() };
                let lack = match (provider, near.as_deref().map(symbol::demangle)) {
                    (Some(file), Some(near)) => {
                        format!("{file} has it only with {}", &near[near.find('(').unwrap_or(0)..])
                    }
                    (Some(file), None) => format!("{file} does not define it"),
                    (None, _) => "no library that is loaded defines it".into(),
                };
                let raw = name
                    .starts_with("_Z")
                    .then(|| format!("Python will say: undefined symbol: {name:.300}"));
                [format!("{file} needs {:.300}{more}", symbol::demangle(name)), lack]
                    .into_iter()
                    .chain(raw)
                    .collect()
            }
        }
    }

    fn reinstall_or(&self, otherwise: &str) -> Fix {
        self.owner().map_or_else(|| Fix::new(otherwise), reinstall)
    }
}

fn finding(case: &Case, native: &Native, failure: &LoadFailure) -> Finding {
    let suit = Suit { case, failure, module: module_of(&failure.file, &failure.component) };
    let name = suit.name();
    let provider = failure.provider.as_ref();
    match &failure.cause {
        _ if let Some(intruder) = &failure.intruder => shadowed(&suit, intruder),
        Cause::Damaged(_) => suit
            .finding(
                DAMAGED_LIBRARY.page,
                format!("{name} cannot load: {} is damaged", failure.file),
            )
            .fix(
                suit.reinstall_or(
                    "replace the file, or remove it if it only stands in another's way",
                ),
            ),
        Cause::MissingLibrary { name: library, listed, other_version } => {
            match listed.as_ref().filter(|file| file.altered) {
                Some(file) => suit
                    .finding(
                        MISSING_LIBRARY.page,
                        format!("{name} cannot load: {file} of {} is gone", case.owner_name(file)),
                    )
                    .fix(case.owner(file).map(reinstall)),
                None => missing_library(&suit, library, other_version.as_deref()),
            }
        }
        _ if let Some(provider) =
            provider.filter(|provider| IMPORTS.nvidia_wheel(&provider.name).is_some()) =>
        {
            old_nvidia_library(&suit, provider)
        }
        Cause::MissingVersion { version, .. } => old_runtime(&suit, version),
        Cause::UndefinedSymbol { symbol, .. } if symbol::is_python(symbol) => {
            wrong_python(case, &failure.component, &failure.file)
                .evidence(format!("it needs {symbol}, which this Python does not have"))
        }
        Cause::UndefinedSymbol { symbol, .. }
            if symbol::is_torch(symbol) && suit.module != "torch" =>
        {
            torch::other_torch(&suit, native, symbol)
        }
        Cause::UndefinedSymbol { symbol, .. } => {
            let message = format!(
                "{name} cannot load: it needs {:.120}, which no installed library defines",
                symbol::function_name(symbol)
            );
            let stray = provider
                .map(|provider| &provider.file)
                .into_iter()
                .chain([&failure.file])
                .find_map(|file| case.unmet(file.package.as_ref()?));
            let built_here = case.owner(&failure.file).is_none_or(|owner| owner.origin.is_some());
            let fix = match stray {
                Some(wanted) => install(&wanted),
                None if built_here => Fix::new(format!(
                    "build {} again, linked to the library that defines it",
                    suit.module
                )),
                None => suit.reinstall_or("reinstall it"),
            };
            suit.finding(UNDEFINED_SYMBOL.page, message).fix(fix)
        }
    }
}

fn missing_library(suit: &Suit, library: &str, other_version: Option<&str>) -> Finding {
    let (case, name) = (suit.case, suit.name());
    let is_cuda = IMPORTS.nvidia_wheel(library).is_some() || is_torch_library(library);
    let has_cuda = case.python.torch.get().is_none_or(|torch| torch.cuda.is_some());
    if is_cuda && !has_cuda {
        return torch::without_cuda(suit);
    }
    if let Some(loaded) =
        other_version.filter(|_| is_cuda && suit.module != "torch" && suit.module != "nvidia")
    {
        return torch::other_cuda(suit, library, loaded);
    }
    if let Some(wheel) = IMPORTS.nvidia_wheel(library) {
        let (package, fix) = nvidia_wheel(case, wheel);
        let message = match case.python.distribution(&package) {
            Some(installed) => format!("{name} needs {library}, which {installed} does not have"),
            None => format!("{name} needs {library}, and {package} is not installed"),
        };
        return suit.finding(MISSING_NVIDIA_WHEEL.page, message).fix(fix);
    }
    let (message, fix) = match IMPORTS.system_package(library) {
        Some(package) => (
            format!("{name} needs the system library {library}, which is not installed"),
            Fix::new(format!("install {library}")).system([package]),
        ),
        None if is_torch_library(library) => (
            format!("{name} needs {library}, which the installed torch does not have"),
            torch::fit(case, suit.owner(), suit.module, None),
        ),
        None => (
            format!("{name} needs {library}, which cannot be found"),
            Fix::new(format!(
                "install the package that has {library}, or add its folder to LD_LIBRARY_PATH"
            )),
        ),
    };
    suit.finding(MISSING_LIBRARY.page, message).fix(fix)
}

/// The distribution that should supply one of NVIDIA's libraries, and how to get it right.
fn nvidia_wheel(case: &Case, wheel: &str) -> (String, Fix) {
    let major = case.python.torch.get().and_then(|torch| torch.cuda).map_or(12, |cuda| cuda.major);
    // From CUDA 13 on, most of the wheels have no suffix.
    let names = [format!("nvidia-{wheel}-cu{major}"), format!("nvidia-{wheel}")];
    let Some(wanted) = names.iter().find_map(|name| case.wanted(name)) else {
        let [name, _] = names;
        return (
            name,
            Fix::new(format!(
                "install {wheel} for CUDA {major}, which this build of torch expects of the system"
            )),
        );
    };
    let fix = case.python.matching(&wanted).map_or_else(|| install(&wanted), reinstall);
    (wanted.name, fix)
}

fn old_nvidia_library(suit: &Suit, provider: &Provider) -> Finding {
    let (case, name) = (suit.case, suit.name());
    let (package, fix) =
        nvidia_wheel(case, IMPORTS.nvidia_wheel(&provider.name).unwrap_or_default());
    // With the provider as torch pins it, the file that asks too much of it is the stray one.
    let stray = suit.failure.file.package.as_ref().and_then(|package| case.unmet(package));
    let (message, fix) = match case.owner(&provider.file) {
        None => (
            format!(
                "the system's {} is too old for {name}, and stands in for {package}",
                provider.name
            ),
            fix,
        ),
        Some(owner) if provider.file.altered || case.unmet(&package).is_some() => {
            (format!("{owner} is too old for {name}"), fix)
        }
        Some(owner) => {
            let rebuild =
                || Fix::new(format!("install a build of {} for torch's CUDA release", suit.module));
            (
                format!("{name} needs a newer {} than that of {owner}", provider.name),
                stray.map_or_else(rebuild, |wanted| install(&wanted)),
            )
        }
    };
    suit.finding(OLD_NVIDIA_WHEEL.page, message).fix(fix)
}

fn old_runtime(suit: &Suit, version: &str) -> Finding {
    let (case, name) = (suit.case, suit.name());
    let (library, path) = suit
        .failure
        .provider
        .as_ref()
        .map_or(("", ""), |provider| (&provider.name, &provider.file.path));
    let elsewhere = format!(
        "use a container with a newer distribution, or compile {} on this machine",
        suit.module
    );
    if let Some(release) = version.strip_prefix("GLIBC_") {
        let message = format!("{name} needs glibc {release}, which is newer than this system's");
        return suit.finding(OLD_GLIBC.page, message).fix(Fix::new(elsewhere));
    }
    if !library.starts_with("libstdc++") && !library.starts_with("libgcc_s") {
        let fix = Fix::new(format!("install a newer {library}"));
        return suit
            .finding(
                UNDEFINED_SYMBOL.page,
                format!("{name} needs a newer {library}, with {version}"),
            )
            .fix(fix);
    }
    let (whose, fix) = match case.python.conda {
        Some(_) => (
            if Path::new(path).starts_with(&case.python.prefix) {
                "the conda environment's"
            } else {
                "the system's"
            },
            // Unversioned, conda would take the installed one for good enough.
            Fix::new("install conda-forge's current C++ runtime")
                .step(Step::Conda(vec!["libstdcxx-ng>=14".into()])),
        ),
        None if Path::new(path).starts_with(&case.python.base_prefix)
            && case.python.base_prefix != "/usr" =>
        {
            (
                "this Python's own",
                Fix::new(format!("update the {library} in {}", case.python.base_prefix)),
            )
        }
        None => ("the system's", Fix::new(elsewhere)),
    };
    suit.finding(
        OLD_LIBSTDCXX.page,
        format!("{whose} {library} is too old for {name}: it lacks {version}"),
    )
    .fix(fix)
}

fn shadowed(suit: &Suit, intruder: &Intruder) -> Finding {
    let Intruder { variable, path, hides } = intruder;
    let (component, hidden) = (&suit.failure.component, suit.case.owner_name(hides));
    let message =
        format!("{component} cannot load: {variable} puts {path} before that of {hidden}");
    let message = if hides.package.is_some() { message } else { message.replace("that of ", "") };
    suit.finding(SHADOWED_LIBRARY.page, message)
        .evidence(format!("the library that it hides is {hides}"))
        .fix(evict(suit.case, intruder))
}

fn harmless_intruders(case: &Case, first: &Intruder, native: &Native) -> Finding {
    let message = format!(
        "{} replaces libraries of the wheels; they load, but are not the versions that torch pins",
        first.variable
    );
    let evidence = native
        .intruders
        .iter()
        .take(5)
        .map(|intruder| format!("{} comes before {}", intruder.path, intruder.hides));
    SHADOWED_LIBRARY
        .page
        .note(&first.variable, message)
        .evidence_from(evidence)
        .fix(evict(case, first))
}

fn evict(case: &Case, intruder: &Intruder) -> Fix {
    let folder = Path::new(&intruder.path)
        .parent()
        .and_then(Path::to_str)
        .filter(|_| intruder.variable != "LD_PRELOAD");
    without(case, &intruder.variable, folder.unwrap_or(&intruder.path))
}
