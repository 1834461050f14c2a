//! sglang's command-line flags, from the `add_argument` calls of its `server_args.py`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::source::{between, literals};

/// What follows a flag.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Takes {
    Nothing,
    Text,
    Integer,
    Number,
    OneOf(Vec<String>),
    Integers,
    /// Anything else: some number of values that argparse or a custom action decides.
    Any,
}

/// By a flag's names, which are separated by spaces.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ServerFlags(BTreeMap<String, Takes>);

impl ServerFlags {
    /// `None` if the source declares its flags in some way that is not read here.
    pub fn parse(source: &str) -> Option<Self> {
        let calls = source.split(".add_argument(").skip(1);
        let flags = Self(calls.filter_map(|call| flag(call, source)).collect());
        ["--model-path", "--port", "--tp-size", "--mem-fraction-static"]
            .iter()
            .all(|name| flags.names().any(|known| known == *name))
            .then_some(flags)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().flat_map(|names| names.split(' '))
    }

    /// What argparse would take `typed` for: one exact name, or every name that it abbreviates.
    pub fn matching(&self, typed: &str) -> Vec<(&str, &Takes)> {
        let all = || {
            self.0.iter().flat_map(|(names, takes)| names.split(' ').map(move |name| (name, takes)))
        };
        match all().find(|(name, _)| *name == typed) {
            Some(exact) => vec![exact],
            None => all().filter(|(name, _)| name.starts_with(typed)).collect(),
        }
    }
}

/// `call` starts just inside the parenthesis.
fn flag(call: &str, source: &str) -> Option<(String, Takes)> {
    let name = |part| {
        str::trim(part)
            .strip_prefix('"')?
            .strip_suffix('"')
            .filter(|name: &&str| name.starts_with('-'))
    };
    let mut names: Vec<String> =
        call.split([',', ')']).map_while(name).map(str::to_owned).collect();
    let keyword = |key: &str| Some(call.split_once(&format!(" {key}="))?.1);
    let is = |key: &str, value: &str| {
        keyword(key).and_then(|rest| rest.split([',', ')']).next()) == Some(value)
    };

    let takes = if is("action", "argparse.BooleanOptionalAction") {
        names.extend(names.clone().iter().map(|name| name.replacen("--", "--no-", 1)));
        Takes::Nothing
    } else if is("action", "\"store_true\"") || is("action", "\"store_false\"") {
        Takes::Nothing
    } else if is("nargs", "\"+\"") && is("type", "int") {
        Takes::Integers
    } else if keyword("action").or(keyword("nargs")).is_some() {
        Takes::Any
    } else if is("type", "int") {
        Takes::Integer
    } else if is("type", "float") {
        Takes::Number
    } else {
        let choices = keyword("choices").filter(|_| is("type", "str"));
        choices.and_then(|choices| string_list(choices, source)).map_or(Takes::Text, Takes::OneOf)
    };
    (!names.is_empty()).then(|| (names.join(" "), takes))
}

/// A list of string literals, written in place or as a constant of the module.
fn string_list(expression: &str, source: &str) -> Option<Vec<String>> {
    let (list, after) = match expression.strip_prefix('[') {
        Some(list) => list.split_once(']')?,
        None => {
            let constant = expression.split(',').next()?;
            (between(source, &format!("\n{constant} = ["), "]"), ",")
        }
    };
    let code = list.lines().filter_map(|line| line.split('#').next());
    let mut outside_strings = code.flat_map(|line| line.split('"').step_by(2));
    let is_plain = after.starts_with([',', ')'])
        && outside_strings.all(|text| matches!(text.trim(), "" | ","));
    Some(literals(list).collect::<Vec<_>>()).filter(|choices| is_plain && !choices.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = r#"
BACKENDS = [
    "triton",  # "not this"
    "fa3",
]
        parser.add_argument("--model-path", "--model", type=str, required=True)
        parser.add_argument("--port", type=int)
        parser.add_argument(
            "--tensor-parallel-size",
            "--tp-size",
            type=int,
        )
        parser.add_argument("--mem-fraction-static", type=float)
        parser.add_argument("--backend", type=str, choices=BACKENDS, help="x")
        parser.add_argument("--parser", type=str, choices=["a"] + more(), help="x")
        parser.add_argument("--cache", action=argparse.BooleanOptionalAction)
    "#;

    #[test]
    fn reads_names_types_and_plain_choices() {
        let flags = ServerFlags::parse(SOURCE).unwrap();
        assert_eq!(flags.matching("--tp"), [("--tp-size", &Takes::Integer)]);
        assert_eq!(flags.matching("--model"), [("--model", &Takes::Text)]);
        assert_eq!(flags.matching("--m").len(), 3);
        assert_eq!(
            *flags.matching("--backend")[0].1,
            Takes::OneOf(vec!["triton".into(), "fa3".into()])
        );
        assert_eq!(*flags.matching("--parser")[0].1, Takes::Text);
        assert_eq!(*flags.matching("--no-cache")[0].1, Takes::Nothing);
    }

    #[test]
    fn a_source_that_declares_flags_another_way_is_not_trusted() {
        assert!(ServerFlags::parse(&SOURCE.replace("\"--port\"", "name")).is_none());
    }
}
