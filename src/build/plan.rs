//! Decides what to compile, and with what. Nothing here touches the machine.

use super::compilers::{Compilers, Preference};
use super::manifest::Entry;
use super::recipe::{self, Recipe};
use crate::arch::{CpuLevel, Target};
use crate::survey::Snapshot;

#[derive(Debug)]
pub enum Step {
    Keep(Entry),
    Compile(Recipe),
    /// No compiler at hand can make it.
    Refuse,
}

/// The named targets with `native`, which is also the default, spelled out.
pub fn targets(named: &[Target], snapshot: &Snapshot) -> Vec<Target> {
    let level = snapshot.cpu.get().map_or(CpuLevel::Portable, |cpu| cpu.level());
    let mut native = vec![Target::Cpu(level)];
    native.extend(snapshot.visible_gpus().iter().map(|device| Target::Gpu(device.sm.into())));

    let mut targets = Vec::new();
    for named in if named.is_empty() { &[Target::Native] } else { named } {
        for target in if *named == Target::Native { &native } else { std::slice::from_ref(named) } {
            if !targets.contains(target) {
                targets.push(*target);
            }
        }
    }
    targets
}

/// One step for each target. `intact` holds the store's entries whose files are whole.
pub fn plan(targets: &[Target], compilers: &Compilers, intact: &[Entry]) -> Vec<Step> {
    let step = |&target: &Target| {
        let recipe = match target {
            Target::Cpu(level) => compilers.c.get().map(|c| Recipe::for_cpu(level, c)),
            Target::Gpu(gpu) => compilers.for_gpu(gpu).map(|cuda| Recipe::for_gpu(gpu, cuda)),
            Target::Native => None,
        };
        let existing = intact.iter().find(|entry| entry.target == target);
        match (recipe, existing) {
            (Some(recipe), Some(entry)) if recipe.made(entry) => Step::Keep(entry.clone()),
            (Some(recipe), _) => Step::Compile(recipe),
            // An image is often built with a compiler and shipped without one.
            (None, Some(entry)) if recipe::is_current(entry) && !insists(compilers, target) => {
                Step::Keep(entry.clone())
            }
            (None, _) => Step::Refuse,
        }
    };
    targets.iter().map(step).collect()
}

fn insists(compilers: &Compilers, target: Target) -> bool {
    target.gpu().is_some() && compilers.preference != Preference::Auto
}

#[cfg(test)]
mod tests {
    use super::super::compilers::{CudaCompiler, Kind};
    use super::super::manifest::Stored;
    use super::*;
    use crate::arch::{Sm, parse_targets};

    fn compilers(versions: &[&str], driver: Option<&str>) -> Compilers {
        let compiler = |version: &&str| CudaCompiler {
            kind: Kind::Nvrtc,
            path: Default::default(),
            version: version.parse().unwrap(),
            sms: match *version {
                "12.1" => [70, 80, 89, 90].map(Sm).into(),
                "12.8" => [70, 80, 89, 90, 100, 120].map(Sm).into(),
                _ => [80, 89, 90, 100, 107, 120].map(Sm).into(),
            },
        };
        let driver = driver.map(|version| version.parse().unwrap());
        Compilers { cuda: versions.iter().map(compiler).collect(), driver, ..Compilers::default() }
    }

    fn planned(targets: &str, compilers: &Compilers, intact: &[Entry]) -> Vec<String> {
        let word = |step| match step {
            Step::Keep(_) => "keep".into(),
            Step::Compile(recipe) => recipe.compiler.version,
            Step::Refuse => "refuse".into(),
        };
        plan(&parse_targets(&[targets]).unwrap(), compilers, intact).into_iter().map(word).collect()
    }

    #[test]
    fn each_target_gets_the_first_compiler_that_does_it_justice() {
        let all = compilers(&["12.1", "12.8", "13.5"], None);
        let chosen = planned("70,80,89,120,100f,107,99", &all, &[]);
        assert_eq!(chosen, ["12.1", "12.1", "12.8", "12.8", "13.5", "13.5", "refuse"]);
    }

    #[test]
    fn the_driver_matters_more_than_fp8() {
        assert_eq!(planned("89", &compilers(&["13.5", "12.1"], Some("12.2")), &[]), ["12.1"]);
        assert_eq!(planned("89", &compilers(&["13.5", "12.1"], Some("13.0")), &[]), ["13.5"]);
    }

    #[test]
    fn any_change_of_recipe_compiles_again() {
        let at_hand = compilers(&["12.8"], None);
        let recipe = Recipe::for_gpu(Sm(89).into(), &at_hand.cuda[0]);
        let entry = Entry {
            target: recipe.target,
            file: Stored::of(String::new(), b""),
            ptx: None,
            compiler: recipe.compiler,
            flags: recipe.flags,
            source_sha256: recipe::source_sha256(recipe.target),
            fp8_mma: true,
            kernels: Vec::new(),
        };
        let other_flags = Entry { flags: Vec::new(), ..entry.clone() };
        let other_source = Entry { source_sha256: "0".into(), ..entry.clone() };
        let none = compilers(&[], None);
        for (compilers, entry, step) in [
            (&at_hand, &entry, "keep"),
            (&at_hand, &other_flags, "12.8"),
            (&at_hand, &other_source, "12.8"),
            (&compilers(&["13.5"], None), &entry, "13.5"),
            (&none, &entry, "keep"),
            (&none, &other_source, "refuse"),
        ] {
            assert_eq!(planned("89", compilers, std::slice::from_ref(entry)), [step]);
        }
    }
}
