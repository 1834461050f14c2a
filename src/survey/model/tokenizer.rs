//! The parts of tokenizer.json whose spelling changed between releases of `tokenizers`.

use std::fmt;

use serde::de::{Deserializer, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tokenizer {
    /// Merges are written `["a", "b"]`, not `"a b"`.
    pub merges_are_pairs: bool,
    /// A Metaspace step has `prepend_scheme` and no longer `add_prefix_space`.
    pub new_metaspace: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    model: Model,
    pre_tokenizer: Value,
    decoder: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Model {
    merges: Option<FirstElement>,
}

impl Tokenizer {
    pub fn parse(text: &str) -> Result<Self, String> {
        let file: File = serde_json::from_str(text).map_err(|error| error.to_string())?;
        Ok(Self {
            merges_are_pairs: file.model.merges.is_some_and(|first| first.0.is_array()),
            new_metaspace: has_new_metaspace(&file.pre_tokenizer)
                || has_new_metaspace(&file.decoder),
        })
    }
}

fn has_new_metaspace(step: &Value) -> bool {
    let mut inner =
        ["pretokenizers", "decoders"].iter().filter_map(|key| step[key].as_array()).flatten();
    (step["type"] == "Metaspace" && step["add_prefix_space"].is_null())
        || inner.any(has_new_metaspace)
}

/// A list of which only the first element is kept: there are hundreds of thousands of merges.
struct FirstElement(Value);

impl<'de> Deserialize<'de> for FirstElement {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Value::Null))
    }
}

impl<'de> Visitor<'de> for FirstElement {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of merges")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self, A::Error> {
        let Some(first) = list.next_element()? else {
            return Ok(self);
        };
        while list.next_element::<IgnoredAny>()?.is_some() {}
        Ok(Self(first))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_the_new_spellings_from_the_old() {
        let old = r#"{"model": {"merges": ["a b", "c d"]},
            "decoder": {"type": "Metaspace", "add_prefix_space": true}}"#;
        assert_eq!(Tokenizer::parse(old), Ok(Tokenizer::default()));
        let new = r#"{"model": {"merges": [["a", "b"], ["c", "d"]]},
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Metaspace"}]}}"#;
        let tokenizer = Tokenizer::parse(new).unwrap();
        assert!(tokenizer.merges_are_pairs && tokenizer.new_metaspace);
        assert!(Tokenizer::parse(&new[..60]).is_err());
    }
}
