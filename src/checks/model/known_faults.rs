//! Faults of particular releases that only some models, methods or flags run into.

use std::sync::LazyLock;

use pep440_rs::{Version, VersionSpecifiers};
use serde::Deserialize;

use super::methods::verified_version;
use super::{Loading, with_current_release};
use crate::arch::Variant;
use crate::checks::launch::{Edit, Fault, Mend, Plan, Rule, Ruling, faults};
use crate::formats::gguf::GgmlType;
use crate::formats::launch::flags::Flag;
use crate::knowledge;
use crate::report::{Area, Fix, Page, Severity};
use crate::survey::model::Format;
use crate::words::list;

#[derive(Deserialize)]
struct Table {
    fault: Vec<Row>,
}

static TABLE: LazyLock<Table> =
    LazyLock::new(|| knowledge::table(include_str!("../../knowledge/serving_faults.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Row {
    package: String,
    versions: VersionSpecifiers,
    method: Option<String>,
    kernel: Option<String>,
    ggml_types: Option<Vec<String>>,
    variants: Option<Vec<Variant>>,
    cpu_lacks: Option<String>,
    model_types: Option<Vec<String>>,
    flag: Option<String>,
    severity: Severity,
    message: String,
    variable: Option<(String, String)>,
    #[serde(default)]
    without_flag: bool,
    #[serde(default)]
    upgrade: bool,
    advice: Option<String>,
    source: String,
}

pub const KNOWN_FAULT: Rule = Rule {
    page: Page {
        id: "method.known-fault",
        area: Area::Model,
        summary: "The installed release is known to fail with this model, method or flag",
        explanation: "Some releases of kt-kernel and sglang-kt crash or compute wrongly on input that \
            is valid: certain GGUF types, RAWINT4 on plain AVX2, NVFP4 on AVX-512, and some Qwen and \
            DeepSeek models. No file shows this, so it comes from a table, in which each row names \
            its source and the last release known to have the fault. `kt run --model DIR --method M` \
            tries the real kernel on your own weights.",
    },
    run: known_fault,
};

fn known_fault(plan: &Plan) -> Ruling {
    plan.new_stack()?;
    plan.model()?;
    let loading = Loading::planned(plan).ok();
    let found = TABLE.fault.iter().filter_map(|row| {
        Some(row.fault(plan, &row.applies(plan, loading.as_ref())?, loading.as_ref()))
    });
    faults(found, "no known fault applies")
}

/// A fault that this loading runs into whatever the command.
pub fn fatal(plan: &Plan, loading: &Loading) -> Option<String> {
    let is_fatal = |row: &&Row| row.severity == Severity::Error && row.advice.is_some();
    TABLE
        .fault
        .iter()
        .filter(is_fatal)
        .find_map(|row| Some(row.headline(&row.applies(plan, Some(loading))?, Some(loading))))
}

impl Row {
    /// The package's version, if the row applies to the plan.
    fn applies(&self, plan: &Plan, loading: Option<&Loading>) -> Option<Version> {
        // With no kt-kernel, the release that would be installed is judged.
        let expected = (self.package == "kt-kernel").then(|| verified_version().clone());
        let version = plan.version_of(&self.package).or(expected)?;
        let model_type = plan.config().ok().and_then(|config| config.model_type.as_ref());
        let holds = self.versions.contains(&version)
            && self
                .method
                .as_ref()
                .is_none_or(|name| loading.is_some_and(|loading| loading.method.name == *name))
            && (self.kernel.is_none()
                || loading.is_some_and(|loading| loading.kernel.class == self.kernel))
            && (self.ggml_types.is_none() || !self.types_in(loading).is_empty())
            && self.variants.as_ref().is_none_or(|variants| {
                plan.variant().is_some_and(|variant| variants.contains(&variant))
            })
            && self.cpu_lacks.as_ref().is_none_or(|feature| !plan.cpu_has(feature))
            && self
                .model_types
                .as_ref()
                .is_none_or(|types| model_type.is_some_and(|name| types.contains(name)))
            && (self.flag.is_none() || self.flag().is_some_and(|flag| plan.has(flag)));
        holds.then_some(version)
    }

    fn flag(&self) -> Option<Flag> {
        Flag::typed_as(self.flag.as_ref()?)
    }

    /// The row's GGUF types that the experts have.
    fn types_in(&self, loading: Option<&Loading>) -> Vec<String> {
        let formats = loading.into_iter().flat_map(|loading| &loading.experts.formats);
        let names = formats.filter_map(|format| match format {
            Format::Gguf(number) => Some(GgmlType(*number).to_string()),
            _ => None,
        });
        names.filter(|name| self.ggml_types.iter().flatten().any(|listed| listed == name)).collect()
    }

    fn headline(&self, version: &Version, loading: Option<&Loading>) -> String {
        let types = self.types_in(loading);
        let with = if types.is_empty() { String::new() } else { format!(" with {}", list(types)) };
        format!("{} {version}{with}: {}", self.package, self.message)
    }

    fn fault(&'static self, plan: &Plan, version: &Version, loading: Option<&Loading>) -> Fault {
        let variable =
            self.variable.as_ref().map(|(name, value)| Edit::Variable(name, Some(value)));
        // Where no method was named, a variable that the best one needs is advice, not a fault.
        let severity = if variable.is_some() && plan.method_name().is_none() {
            Severity::Warning
        } else {
            self.severity
        };
        let finding =
            KNOWN_FAULT.page.finding(severity, &self.package, self.headline(version, loading));
        let upgrade = self
            .upgrade
            .then(|| with_current_release(Fix::new("upgrade to a release without the fault")));
        let finding = finding
            .evidence(format!("source: {}", self.source))
            .fix(upgrade.or(self.advice.as_ref().map(Fix::new)));
        finding.mended_by(
            variable.into_iter().chain(self.flag().filter(|_| self.without_flag).map(Edit::Remove)),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::model::Method;

    #[test]
    fn every_row_names_real_things_and_has_one_remedy() {
        for row in &TABLE.fault {
            assert!(
                row.method.as_ref().is_none_or(|name| Method::named(name).is_some()),
                "{}",
                row.message
            );
            assert_eq!(row.flag.is_some(), row.flag().is_some(), "{}", row.message);
            let remedies =
                [row.variable.is_some(), row.without_flag, row.upgrade, row.advice.is_some()];
            assert_eq!(remedies.iter().filter(|&&given| given).count(), 1, "{}", row.message);
            assert!(
                !row.versions.contains(&Version::new([99])),
                "{} has no last release",
                row.message
            );
        }
    }
}
