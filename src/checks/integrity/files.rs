//! Files that are missing, cut short or changed.

use super::case::{Case, reinstall, reinstall_step};
use crate::checks::{Check, Context};
use crate::knowledge::imports::IMPORTS;
use crate::report::{Area, Finding, Fix, Installer, Outcome, Page, Severity, judged};
use crate::survey::integrity::{Damage, Files, top_module};
use crate::words::count;

pub const IDS: [&str; 3] = [MISSING_FILES.page.id, TRUNCATED_FILES.page.id, CHANGED_FILES.page.id];

pub const MISSING_FILES: Check = Check {
    page: Page {
        id: "integrity.missing-files",
        area: Area::Packages,
        summary: "Files of an installed package are gone",
        explanation: "The package's RECORD lists files that are not on disk. The usual cause is \
            uninstalling another package that had the same file names, such as sglang beside \
            sglang-kt. The installer still thinks the package is whole, so only a forced reinstall \
            brings them back.\n\n\
            It is an error when the stack imports one of the files. Tests, documentation and \
            static libraries, which container images often drop, are not counted.",
    },
    run: |cx| run(cx, MISSING_FILES.page.id),
};

pub const TRUNCATED_FILES: Check = Check {
    page: Page {
        id: "integrity.truncated-files",
        area: Area::Packages,
        summary: "Files of an installed package are cut short",
        explanation: "A file is smaller than its RECORD says and ends in mid-course, as a full disk \
            or an interrupted copy leaves it. A library in that state kills Python with a bus \
            error. Free some room, then reinstall by force. uv links installed files to its \
            cache, so the damaged copy is removed from there first.",
    },
    run: |cx| run(cx, TRUNCATED_FILES.page.id),
};

pub const CHANGED_FILES: Check = Check {
    page: Page {
        id: "integrity.changed-files",
        area: Area::Packages,
        summary: "Files of an installed package differ from those that were installed",
        explanation: "A file has another size than its RECORD says or, under `--deep`, another \
            hash. A patch made by hand looks like this, so it is only a note, unless it breaks an \
            import or a binary has changed without changing size.",
    },
    run: |cx| run(cx, CHANGED_FILES.page.id),
};

fn run(cx: &Context, id: &str) -> Outcome {
    let case = Case::new(cx)?;
    let how = if case.imports.deep.get().is_some() { "hash" } else { "size" };
    let evidence = format!(
        "{} have the {how} that their RECORD gives",
        count(case.imports.files_checked, "file")
    );
    judged(findings(&case).into_iter().filter(|finding| finding.id == id), evidence)
}

pub fn findings(case: &Case) -> Vec<Finding> {
    case.imports.damage.iter().flat_map(|damage| of_package(case, damage)).collect()
}

fn of_package(case: &Case, damage: &Damage) -> Vec<Finding> {
    let Some(package) = case.python.distribution(&damage.package) else { return Vec::new() };
    let fix = match &case.python.installer {
        Installer::Uv(uv) if damage.linked => {
            Fix::new(format!("reinstall {package} from a fresh download"))
                .command([uv, "cache", "clean", &package.name])
                .step(reinstall_step(package))
        }
        _ => reinstall(package),
    };
    let kinds: [(Page, &Files, &str); 3] = [
        (MISSING_FILES.page, &damage.missing, "missing"),
        (TRUNCATED_FILES.page, &damage.cut, "cut short"),
        (CHANGED_FILES.page, &damage.changed, "changed"),
    ];
    let mut findings: Vec<Finding> = Vec::new();
    for (page, files, state) in kinds.into_iter().filter(|(_, files, _)| files.count > 0) {
        let first = files
            .examples
            .first()
            .map_or("", |example| example.split(" has ").next().unwrap_or(example));
        let severity = match top_module(first) {
            module if files.vital && IMPORTS.is_component(module) => case.severity(module),
            _ if files.vital => Severity::Error,
            _ if page.id == CHANGED_FILES.page.id => Severity::Note,
            _ => Severity::Warning,
        };
        let message = match files.count {
            1 => format!("{package} is not as it was installed: {first} is {state}"),
            many => format!(
                "{package} is not as it was installed: {many} files are {state}, among them {first}"
            ),
        };
        let finding = page.finding(severity, &package.name, message).fix(fix.clone());
        let finding = finding.evidence_from(
            files.examples.iter().map(|example| format!("against its RECORD: {example}")),
        );
        // One reinstall mends every kind.
        findings.push(findings.iter().fold(finding, |finding, earlier| {
            finding.caused_by_subject(earlier.id, &package.name)
        }));
    }
    findings
}
