//! Extensions that were built for another torch, and which of the two should move.

use pep440_rs::Version;

use super::libraries::Suit;
use super::pages::{CUDA_MISMATCH, OTHER_TORCH, UNDEFINED_SYMBOL, WRONG_STRING_ABI};
use crate::arch::CudaVersion;
use crate::checks::integrity::case::{Case, Prediction, install, torch_index};
use crate::checks::packages::{install_release, roots, torch_builds};
use crate::formats::elf::symbol::{self, StringAbi};
use crate::knowledge::imports::IMPORTS;
use crate::report::{Action, Finding, Fix, Step};
use crate::survey::imports::CudaBuild;
use crate::survey::integrity::InstalledFile;
use crate::survey::native::Native;
use crate::survey::python::{Dependency, Distribution};

/// The torch releases that export `symbol`, such as `<2.10`, where that is known.
pub fn torch_releases_with(symbol: &str) -> Option<&'static str> {
    IMPORTS.torch_symbols.get(symbol).map(String::as_str)
}

fn installed_torch(case: &Case) -> String {
    let described = || case.python.torch.get().map(|torch| torch.version.clone());
    case.python
        .distribution("torch")
        .map(|torch| torch.version.clone())
        .or_else(described)
        .unwrap_or_default()
}

pub fn other_torch(suit: &Suit, native: &Native, symbol: &str) -> Finding {
    let (name, torch) = (suit.name(), installed_torch(suit.case));
    let fix = fit(suit.case, suit.owner(), suit.module, torch_releases_with(symbol));
    let abi = |cxx11| if cxx11 { "the C++11" } else { "the pre-C++11" };
    let finding =
        match (symbol::string_abi(symbol).map(|abi| abi == StringAbi::Cxx11), native.torch_cxx11) {
            (Some(ours), Some(theirs)) if ours != theirs => suit.finding(
                WRONG_STRING_ABI.page,
                format!(
                    "{name} was built with {} string ABI, and torch {torch} with {} one",
                    abi(ours),
                    abi(theirs)
                ),
            ),
            _ => suit.finding(
                UNDEFINED_SYMBOL.page,
                format!("{name} was built for another torch than the installed {torch}"),
            ),
        };
    finding.fix(fix)
}

pub fn without_cuda(suit: &Suit) -> Finding {
    let message = format!(
        "{} needs CUDA, and torch {} was built without it",
        suit.name(),
        installed_torch(suit.case)
    );
    let fix = torch_builds::replacement(suit.case.python, suit.case.cx.driver_cuda());
    let fix = fix.unwrap_or_else(|| Fix::new("uninstall torch, and install its CUDA build"));
    suit.finding(CUDA_MISMATCH.page, message).fix(fix).caused_by(torch_builds::CPU_TORCH.page.id)
}

pub fn other_cuda(suit: &Suit, needed: &str, loaded: &str) -> Finding {
    let case = suit.case;
    let cuda = case.python.torch.get().and_then(|torch| torch.cuda).unwrap_or_default();
    // Only these libraries are numbered for the CUDA release.
    let major = ["libcudart.so.", "libcublas.so.", "libcublasLt.so.", "libnvrtc.so."]
        .iter()
        .find_map(|stem| needed.strip_prefix(stem));
    let built = major.map_or("another CUDA".into(), |major| format!("CUDA {major}"));
    let message = format!(
        "{} was built for {built}, and torch {} for CUDA {cuda}",
        suit.name(),
        installed_torch(case)
    );
    let fix = match (torch_to_install(case, suit.owner(), None), suit.owner()) {
        (Some(torch), _) => move_torch(case, &torch),
        (None, Some(owner)) if let Some(fix) = companion(case, owner) => fix,
        (None, Some(owner)) if let Some(wanted) = case.unmet(&owner.name) => install(&wanted),
        (None, Some(owner)) if let Some(fix) = consistent_release(case, owner) => fix,
        // The version is the right one, so it is another build of it than PyPI's.
        (None, _) => (major == Some("12"))
            .then(|| torch_builds::replacement(case.python, Some(CudaVersion::new(12, 0))))
            .flatten()
            .unwrap_or_else(|| {
                Fix::new(format!("install a build of {} for CUDA {}", suit.module, cuda.major))
            }),
    };
    suit.finding(CUDA_MISMATCH.page, message).evidence(format!("torch loads {loaded}")).fix(fix)
}

/// Extensions that load, and still cannot work with this torch.
pub fn refusals(case: &Case, native: &Native) -> Vec<Prediction> {
    let loads =
        |component: &str| native.failures.iter().all(|failure| failure.component != component);
    let layouts = native.torch_users.iter().filter(|(component, _)| loads(component));
    let layouts = layouts.filter_map(|(component, file)| {
        Some(Prediction::new(component, other_layout(case, component, file)?))
    });
    let releases = case.imports.cuda_builds.iter().filter(|build| loads(&build.module));
    let releases = releases
        .filter_map(|build| Some(Prediction::new(&build.module, other_cuda_release(case, build)?)));
    layouts.chain(releases).collect()
}

fn other_layout(case: &Case, component: &str, file: &InstalledFile) -> Option<Finding> {
    let (owner, torch) = (case.owner(file)?, case.python.version_of("torch")?);
    let built = built_for(owner)?;
    let series = format!("=={}.{}.", torch.release().first()?, torch.release().get(1)?);
    if built.specifier.starts_with(&series) || built.allows(&torch) {
        return None;
    }
    let message = format!(
        "{owner} was built for torch {}, and the installed one is {torch}",
        built.specifier.trim_start_matches('=')
    );
    let finding = case.finding(&OTHER_TORCH.page, component, message);
    let finding = finding.evidence(format!(
        "{file} uses torch's C++ classes, whose layout differs between minor releases"
    ));
    Some(finding.fix(fit(case, Some(owner), component, None)))
}

/// torchvision's and torchaudio's own refusal of a torch for another CUDA release.
fn other_cuda_release(case: &Case, build: &CudaBuild) -> Option<Finding> {
    let CudaBuild { module, cuda, exact } = build;
    let (owner, torch) = (case.python.distribution(module)?, case.python.torch.get()?.cuda?);
    if torch.major == cuda.major && (!exact || torch.minor == cuda.minor) {
        return None;
    }
    let message = format!(
        "{owner} was built for CUDA {cuda}, and refuses torch {} for CUDA {torch}",
        installed_torch(case)
    );
    let finding = case.finding(&CUDA_MISMATCH.page, module, message);
    Some(finding.evidence(format!("{module} compares the two at import")).fix(fit(
        case,
        Some(owner),
        module,
        None,
    )))
}

/// Makes the extension and torch agree. `releases` are those of torch that would serve it.
pub fn fit(case: &Case, owner: Option<&Distribution>, module: &str, releases: Option<&str>) -> Fix {
    if let Some(torch) = torch_to_install(case, owner, releases) {
        return move_torch(case, &torch);
    }
    let rebuild = || {
        Fix::new(format!(
            "install a build of {module} for torch {}, or compile it against that",
            installed_torch(case)
        ))
    };
    match owner {
        Some(owner) if let Some(fix) = companion(case, owner) => fix,
        Some(owner) if let Some(wanted) = case.unmet(&owner.name) => install(&wanted),
        Some(owner) if let Some(fix) = consistent_release(case, owner) => fix,
        Some(owner) if owner.origin.is_none() && roots(case.python).any(|root| root.name == owner.name) => {
            install_release(case.cx, "install one matching release")
        }
        Some(owner) if owner.name == "flash-attn" && case.wanted("flash-attn").is_none() && case.has("sglang") => {
            Fix::new("sglang has its own attention kernels, so remove flash-attn, or install a wheel of it for this torch").uninstall([&owner.name])
        }
        _ => rebuild(),
    }
}

/// Replaces a release that asks both for this extension and for a torch that it cannot use.
fn consistent_release(case: &Case, extension: &Distribution) -> Option<Fix> {
    let mut pins = roots(case.python).flat_map(|root| &root.requires);
    pins.find(|wants| wants.name == extension.name)?;
    let at_odds = pinned_torch(case)?.and(&built_for(extension)?).is_none();
    at_odds.then(|| install_release(case.cx, "install a release whose torch suits its kernels"))
}

/// The torch that KTransformers' own packages ask for.
fn pinned_torch(case: &Case) -> Option<Dependency> {
    let pins =
        roots(case.python).flat_map(|root| &root.requires).filter(|wants| wants.name == "torch");
    pins.cloned().reduce(|agreed, next| agreed.and(&next).unwrap_or(agreed))
}

/// The torch to install, if it is torch that is out of place and not the extension.
fn torch_to_install(
    case: &Case,
    owner: Option<&Distribution>,
    releases: Option<&str>,
) -> Option<Dependency> {
    let own = owner.and_then(built_for).or_else(|| Some(format!("torch{}", releases?).into()));
    let is_companion =
        owner.is_some_and(|owner| ["torchvision", "torchaudio"].contains(&&*owner.name));
    let wanted = match pinned_torch(case) {
        Some(pin) if case.python.matching(&pin).is_none() => {
            own.and_then(|own| pin.and(&own)).unwrap_or(pin)
        }
        _ if is_companion || owner.is_some_and(|owner| case.unmet(&owner.name).is_some()) => {
            return None;
        }
        Some(pin) => pin.and(&own?)?,
        None => own?,
    };
    case.python.matching(&wanted).is_none().then_some(wanted)
}

/// Installs `torch`, with the torchvision and torchaudio that go with it.
fn move_torch(case: &Case, torch: &Dependency) -> Fix {
    let version = torch.specifier.strip_prefix("==").and_then(|version| version.parse().ok());
    let companions = ["torchvision", "torchaudio"]
        .into_iter()
        .filter(|name| case.python.distribution(name).is_some());
    let strays = companions.filter_map(|name| match &version {
        Some(version) => {
            companion_pin(name, version).filter(|pin| case.python.matching(pin).is_none())
        }
        None => Some(name.to_owned().into()),
    });
    Fix::new(format!("install {torch}")).install([torch.clone()].into_iter().chain(strays))
}

/// The torch that a distribution was compiled against: by its pin, its local version, or the table.
fn built_for(package: &Distribution) -> Option<Dependency> {
    let declared = package
        .requires
        .iter()
        .find(|wants| wants.name == "torch" && wants.specifier.starts_with("=="));
    // `+cu12torch2.6cxx11abiFALSE` and `+cu128torch26avx2`.
    let labelled = || {
        let rest =
            package.version.split_once('+')?.1.split_once("torch2")?.1.trim_start_matches('.');
        let minor: String = rest.chars().take_while(char::is_ascii_digit).collect();
        (!minor.is_empty()).then(|| format!("torch==2.{minor}.*").into())
    };
    let listed = || {
        let version = package.parsed_version().filter(|_| package.origin.is_none())?;
        let row = IMPORTS
            .built_for
            .iter()
            .find(|row| row.package == package.name && row.versions.contains(&version))?;
        Some(format!("torch=={}", row.torch).into())
    };
    declared.cloned().or_else(labelled).or_else(listed)
}

/// torchaudio shares torch's version, and torchvision 0.24.1 goes with torch 2.9.1.
fn companion_pin(name: &str, torch: &Version) -> Option<Dependency> {
    match (name, torch.release()) {
        ("torchaudio", [2, minor, patch]) => Some(format!("{name}==2.{minor}.{patch}").into()),
        ("torchvision", [2, minor @ (1..), patch]) => {
            Some(format!("{name}==0.{}.{patch}", minor + 15).into())
        }
        _ => None,
    }
}

/// Installs the torchvision or torchaudio of the installed torch, from where that torch came.
fn companion(case: &Case, package: &Distribution) -> Option<Fix> {
    let torch = case.python.distribution("torch")?;
    let pin = companion_pin(&package.name, &torch.parsed_version()?)?;
    let index = torch.version.split_once('+').map(|(_, build)| torch_index(build));
    let action =
        if case.python.matching(&pin).is_some() { Action::Reinstall } else { Action::InstallAlone };
    let step = Step::Packages { action, requirements: vec![pin.to_string()], index };
    Some(Fix::new(format!("install the {} that goes with {torch}", package.name)).step(step))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_torch_of_a_wheel_from_its_label_or_the_table() {
        let torch_of = |name: &str, version: &str| {
            let package = Distribution {
                name: name.into(),
                version: version.into(),
                ..Distribution::default()
            };
            built_for(&package).map(|torch| torch.specifier)
        };
        assert_eq!(torch_of("ktransformers", "0.2.4.post1+cu128torch26avx2").unwrap(), "==2.6.*");
        assert_eq!(torch_of("flash-attn", "2.8.3+cu12torch2.10cxx11abiTRUE").unwrap(), "==2.10.*");
        assert_eq!(torch_of("sgl-kernel", "0.3.21").unwrap(), "==2.9.1");
        assert_eq!(torch_of("sgl-kernel", "0.4.0"), None);
    }
}
