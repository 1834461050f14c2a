//! Ways in which the source of sglang cannot work with that of kt-kernel or transformers, though
//! every name that it imports exists.

use std::collections::BTreeSet;

use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::gates::reached_source;
use super::graph::Graph;
use super::source;
use super::suspects::read_text;
use crate::survey::integrity::{InstalledFile, Records};

const WRAPPER_CALL: &str = "= KTMoEWrapper(";

/// sglang constructs `KTMoEWrapper` with arguments that kt-kernel does not take.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WrapperClash {
    pub caller: InstalledFile,
    pub callee: InstalledFile,
    pub unknown: Vec<String>,
    /// Parameters with no default that the call leaves out.
    pub omitted: Vec<String>,
}

/// A `@dataclass` config of sglang's, on a transformers that has already made it a dataclass.
///
/// The first pass consumes each `field(default_factory=...)`, so the second sees a field without a
/// default after fields that have one, and raises.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DataclassClash {
    pub file: InstalledFile,
    pub class: String,
    pub field: String,
    pub base: InstalledFile,
}

pub fn wrapper(graph: &mut Graph, records: &Records) -> Option<WrapperClash> {
    let (caller, calls) = reached_source(graph, "sglang.srt.layers.moe.kt_ep_wrapper")?;
    let (callee, class) = reached_source(graph, "kt_kernel.experts")?;
    let (unknown, omitted) = disagreement(&calls, &class)?;
    Some(WrapperClash {
        caller: records.describe(&caller),
        callee: records.describe(&callee),
        unknown,
        omitted,
    })
}

/// The unknown and the omitted arguments of the best call, if no call fits.
fn disagreement(calls: &str, class: &str) -> Option<(Vec<String>, Vec<String>)> {
    let class = class.split_once("class KTMoEWrapper")?.1;
    let signature = class.split("\nclass ").next()?.split_once("def __new__")?.1;
    let parameters = source::bracketed(signature.as_bytes());
    let takes_any = parameters.iter().any(|parameter| parameter.starts_with(&["*", "*"]));
    let named = || {
        parameters.iter().skip(1).filter(|tokens| tokens.first().is_some_and(|first| *first != "*"))
    };

    let judge = |(at, _)| {
        let (passed, complete) = keywords(calls, at + WRAPPER_CALL.len() - 1);
        let unknown =
            passed.iter().filter(|name| !takes_any && !named().any(|tokens| tokens[0] == **name));
        let omitted = named()
            .filter(|tokens| complete && !tokens.contains(&"=") && !passed.contains(tokens[0]));
        (
            unknown.map(|name| name.to_string()).collect::<Vec<_>>(),
            omitted.map(|tokens| tokens[0].to_owned()).collect::<Vec<_>>(),
        )
    };
    let faults = |(unknown, omitted): &(Vec<_>, Vec<_>)| unknown.len() + omitted.len();
    calls.match_indices(WRAPPER_CALL).map(judge).min_by_key(faults).filter(|best| faults(best) > 0)
}

/// The keywords of the call whose bracket opens at `at`, and whether they are all of its arguments.
fn keywords(text: &str, at: usize) -> (BTreeSet<&str>, bool) {
    let mut keywords = BTreeSet::new();
    let mut complete = true;
    let mut arguments = source::bracketed(&text.as_bytes()[at..]);
    let mut expanded = BTreeSet::new();
    while let Some(argument) = arguments.pop() {
        match argument[..] {
            [name, "=", ..] => drop(keywords.insert(name)),
            ["*", "*", name] if expanded.insert(name) => {
                let definition = format!("{name} = dict(");
                match text[..at].rfind(&definition) {
                    Some(start) => arguments.extend(source::bracketed(
                        &text.as_bytes()[start + definition.len() - 1..],
                    )),
                    None => complete = false,
                }
                complete &= !text.contains(&format!("{name}["))
                    && !text.contains(&format!("{name}.update("));
            }
            _ => complete = false,
        }
    }
    (keywords, complete)
}

pub fn dataclass(graph: &mut Graph, records: &Records) -> Option<DataclassClash> {
    graph.locate("transformers")?;
    let base = graph.find("transformers.configuration_utils")?.file()?.to_owned();
    let hook = read_text(&base)
        .split_once("def __init_subclass__")?
        .1
        .split("\n    def ")
        .next()?
        .to_owned();
    hook.contains("dataclass(cls").then_some(())?;
    let configs = graph.reached().filter(|(name, _)| name.starts_with("sglang.srt.configs."));
    let (file, (class, field)) = configs
        .filter_map(|(_, module)| {
            Some((module.file()?, doubly_decorated(&read_text(module.file()?))?))
        })
        .min()?;
    Some(DataclassClash {
        file: records.describe(file),
        class,
        field,
        base: records.describe(&base),
    })
}

/// The class and the field at which a second `@dataclass` pass raises.
fn doubly_decorated(text: &str) -> Option<(String, String)> {
    const START: &str = "\n@dataclass\nclass ";
    memmem::find_iter(text.as_bytes(), START).find_map(|at| {
        let (header, body) = text[at + START.len()..].split_once('\n')?;
        let (class, bases) = header.split_once('(')?;
        bases.to_ascii_lowercase().starts_with("pretrainedconfig)").then_some(())?;
        let body = body.lines().take_while(|line| line.is_empty() || line.starts_with(' '));
        let fields = body.filter_map(|line| line.strip_prefix("    ")?.split_once(": "));
        let fields =
            fields.filter(|(name, _)| name.chars().all(|c| c.is_alphanumeric() || c == '_'));
        let consumed = |value: &str| value.contains("field(default_factory");
        let mut after_a_default =
            fields.skip_while(|(_, value)| !value.contains(" = ") || consumed(value));
        let (field, _) = after_a_default.find(|(_, value)| consumed(value))?;
        Some((class.into(), field.into()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLASS: &str = "class KTMoEWrapper:\n    def __new__(cls, layer: int, mask: List[int], method: str = 'A'): ...";

    #[test]
    fn one_call_that_fits_is_enough() {
        let shared = "common = dict(layer=1, mask=f(x=2))\n";
        let old = "w = KTMoEWrapper(layer=1, gpu_experts=2)\n";
        assert_eq!(
            disagreement(old, CLASS),
            Some((vec!["gpu_experts".into()], vec!["mask".into()]))
        );
        assert_eq!(
            disagreement(&format!("{shared}{old}w = KTMoEWrapper(**common, method=m)"), CLASS),
            None
        );
        assert_eq!(disagreement("w = KTMoEWrapper(**unseen)", CLASS), None);
        let newer = format!("{shared}w = KTMoEWrapper(**common, limit=1)");
        assert_eq!(disagreement(&newer, CLASS), Some((vec!["limit".into()], vec![])));
        assert_eq!(disagreement(&newer, &CLASS.replace("'A'", "'A', **rest")), None);
    }

    #[test]
    fn only_a_factory_after_a_default_breaks() {
        let config = |body: &str| format!("\n@dataclass\nclass C(PretrainedConfig):\n{body}");
        let (plain, factory) = ("    a: int = 1\n", "    b: list = field(default_factory=list)\n");
        assert_eq!(
            doubly_decorated(&config(&[plain, factory].concat())),
            Some(("C".into(), "b".into()))
        );
        assert_eq!(doubly_decorated(&config(&[factory, plain].concat())), None);
        assert_eq!(
            doubly_decorated(
                &config(&[plain, factory].concat()).replace("PretrainedConfig", "Base")
            ),
            None
        );
    }
}
