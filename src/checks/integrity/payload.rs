//! The archive that sgl_kernel unpacks at its first import.

use super::case::{Case, Prediction, reinstall, reinstall_step};
use crate::checks::Check;
use crate::checks::native::predicted;
use crate::checks::packages::install_release;
use crate::formats::dist_info::normalise;
use crate::report::{Action, Area, Finding, Fix, Page};
use crate::survey::integrity::payload::{CACHE_VARIABLE, Part, Payload};
use crate::survey::python::Dependency;
use crate::words::{bytes, list};

const COMPONENT: &str = "sgl_kernel";

pub const INCOMPLETE: Check = Check {
    page: Page {
        id: "integrity.payload-incomplete",
        area: Area::Packages,
        summary: "A part of sgl_kernel's binaries is not installed",
        explanation: "Since 0.7.0.post4, kt-kernel ships sgl_kernel's largest libraries as one \
            archive, cut into parts that five packages carry. One of them is `ktransformers`, \
            which nothing requires, so `pip install kt-kernel sglang-kt` leaves it out.\n\n\
            The import then fails with `Could not load any common_ops library` and advises \
            installing sgl_kernel from PyPI, which overwrites kt-kernel's own. Install the package \
            that carries the missing part instead.",
    },
    run: |cx| predicted(cx, INCOMPLETE.page.id),
};

pub const CORRUPT: Check = Check {
    page: Page {
        id: "integrity.payload-corrupt",
        area: Area::Packages,
        summary: "The parts of sgl_kernel's binaries do not join to the right hash",
        explanation: "sgl_kernel checks the joined archive against a hash, and stops with `payload \
            archive checksum mismatch`. Either a part is damaged, or its package is of another \
            release than kt-kernel. `kt` hashes the parts too, and remembers a match until one of \
            the files changes.",
    },
    run: |cx| predicted(cx, CORRUPT.page.id),
};

pub const NO_ROOM: Check = Check {
    page: Page {
        id: "integrity.payload-no-room",
        area: Area::Packages,
        summary: "sgl_kernel has nowhere to unpack its binaries",
        explanation: "Every import needs a writable folder with 4 GB free, even when the archive is \
            already unpacked. It tries SGL_KERNEL_KT_CACHE_DIR alone if that is set, and otherwise \
            its own folder, the user's cache and the temporary folder.",
    },
    run: |cx| predicted(cx, NO_ROOM.page.id),
};

pub fn predictions(case: &Case) -> Vec<Prediction> {
    let Some(payload) = &case.imports.payload else { return Vec::new() };
    let parts = match payload.parts.iter().filter(|part| part.absent).collect::<Vec<_>>() {
        _ if payload.joins || payload.spared => None,
        absent if absent.is_empty() => Some(corrupt(case, payload)),
        absent => Some(incomplete(case, payload, &absent)),
    };
    let room = payload.folder.is_none().then(|| no_room(case, payload));
    parts.into_iter().chain(room).map(|finding| Prediction::new(COMPONENT, finding)).collect()
}

/// The pin of `ktransformers`, if the installed kt-kernel needs its part and it is not there.
pub fn missing_carrier(case: &Case) -> Option<Dependency> {
    let splits = case.python.matching(&"kt-kernel>=0.7.0.post4".to_owned().into()).is_some();
    (splits && case.python.distribution("ktransformers").is_none())
        .then(|| release_of(case, "ktransformers"))?
}

/// The distribution that carries a part, which the part's module is named for.
fn carrier(part: &Part) -> String {
    part.module.strip_suffix("_sgl_kernel_payload").map_or_else(|| "kt-kernel".into(), normalise)
}

/// The release of a carrier that goes with the installed kt-kernel.
fn release_of(case: &Case, carrier: &str) -> Option<Dependency> {
    if ["ktransformers", "sglang-kt", "kt-kernel"].contains(&carrier) {
        let version = case.python.version_of("kt-kernel")?.without_local();
        return Some(format!("{carrier}=={version}").into());
    }
    case.wanted(carrier).filter(|wanted| wanted.specifier.starts_with("=="))
}

/// Brings each part's carrier to kt-kernel's release, or writes it again if it is there already.
fn restore(case: &Case, parts: &[&Part]) -> Fix {
    let releases: Option<Vec<_>> =
        parts.iter().map(|part| release_of(case, &carrier(part))).collect();
    let Some(releases) = releases.filter(|releases| !releases.is_empty()) else {
        return install_release(case.cx, "install one matching release of all five packages");
    };
    releases.iter().fold(Fix::new(format!("install {}", list(&releases))), |fix, release| {
        match case.python.matching(release) {
            Some(installed) => fix.step(reinstall_step(installed)),
            // The forks' other requirements are installed or reported by their own check.
            None if release.name == "sglang-kt" => fix.install([release]),
            None => fix.packages(Action::InstallAlone, [release]),
        }
    })
}

fn incomplete(case: &Case, payload: &Payload, absent: &[&Part]) -> Finding {
    let carriers = list(absent.iter().map(|part| carrier(part)));
    let message = format!(
        "sgl_kernel cannot load common_ops: its payload lacks the part that comes with {carriers}"
    );
    let evidence = absent.iter().map(|part| {
        format!(
            "sgl_kernel/_payload_manifest.py lists {} parts, and {}/payload.part is not installed",
            payload.parts.len(),
            part.module
        )
    });
    let finding = case
        .finding(&INCOMPLETE.page, COMPONENT, message)
        .evidence_from(evidence)
        .fix(restore(case, absent));
    // With a part deleted and another never installed, a reinstall alone would not do.
    let deleted: Option<Vec<_>> = absent.iter().map(|part| part.file.as_ref()).collect();
    case.under_damage(finding, deleted.into_iter().flatten())
}

fn corrupt(case: &Case, payload: &Payload) -> Finding {
    let finding = |message| case.finding(&CORRUPT.page, COMPONENT, message);
    if let Some(file) =
        payload.parts.iter().find(|part| part.corrupt).and_then(|part| part.file.as_ref())
    {
        let found = finding(format!(
            "sgl_kernel's payload fails its checksum: the part of {} is damaged",
            case.owner_name(file)
        ));
        let found = found.evidence(format!("{file} has another hash than its RECORD gives"));
        return case.under_damage(found.fix(case.owner(file).map(reinstall)), [file]);
    }
    let is_stray = |part: &&Part| {
        release_of(case, &carrier(part))
            .is_some_and(|release| case.python.matching(&release).is_none())
    };
    let strays: Vec<_> = payload.parts.iter().filter(is_stray).collect();
    let owners = |parts: &[&Part]| {
        list(parts.iter().filter_map(|part| Some(case.owner_name(part.file.as_ref()?))))
    };
    let blamed = if strays.is_empty() { "one package".into() } else { owners(&strays) };
    finding(format!("sgl_kernel's payload fails its checksum: the part of {blamed} is of another release than kt-kernel"))
        .evidence(format!("the parts of {} do not join to the hash in sgl_kernel/_payload_manifest.py", owners(&payload.parts.iter().collect::<Vec<_>>())))
        .fix(restore(case, &strays))
}

fn no_room(case: &Case, payload: &Payload) -> Finding {
    let room = bytes(payload.room_needed);
    let fix = match case.cx.snapshot.var(CACHE_VARIABLE) {
        Some(_) => Fix::new("let sgl_kernel choose the folder").unset(CACHE_VARIABLE),
        None => Fix::new(format!("free {room}, or set {CACHE_VARIABLE} to a folder that has them")),
    };
    let message =
        format!("sgl_kernel finds no writable folder with {room} free to unpack its payload");
    case.finding(&NO_ROOM.page, COMPONENT, message).evidence_from(&payload.refusals).fix(fix)
}
