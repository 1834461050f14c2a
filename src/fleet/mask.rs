//! Removes what identifies a person or a machine from text that will be pasted in public.

use std::net::{IpAddr, SocketAddr};

use regex::{Captures, Regex};
use serde_json::Value;

use crate::formats::text;
use crate::survey::Snapshot;

const HIDDEN: &str = "MASKED";
const HOME: &str = "/home/USER";

/// Names that say nothing of anyone, and that stand in paths and facts for other reasons.
#[rustfmt::skip]
const COMMON_NAMES: &[&str] = &[
    "root", "user", "admin", "localhost", "ubuntu", "debian", "app", "bin", "lib", "usr", "dev",
    "env", "opt", "tmp", "home", "python", "conda", "cuda", "nvidia", "cpu", "gpu", "build", "serve",
    "install", "native", "model", "models", "server", "sglang", "transformers", "test", "kt",
];

const SECRET_NAME: &str = r"--[\w-]*(?:api-?key|password|secret|(?:hf|auth|access)-token)|\b\w*(?:KEY|PASSWORD|SECRET|_TOKEN)";

const TYPED_FIELDS: [&str; 6] =
    ["vars", "variables", "arguments", "from_config", "program", "uuid"];

fn rule(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is fixed or escaped")
}

fn is_address(text: &str) -> bool {
    let address = text.parse().or_else(|_| text.parse::<SocketAddr>().map(|socket| socket.ip()));
    address.is_ok_and(|address: IpAddr| !address.is_loopback() && !address.is_unspecified())
}

pub struct Mask {
    /// Each keeps its groups `before` and `after`, and has its replacement put between them.
    rules: Vec<(Regex, String)>,
    uuids: Vec<String>,
    uuid: Regex,
    address: Regex,
}

impl Mask {
    pub fn of_this_machine(snapshot: &Snapshot) -> Self {
        let home = std::env::home_dir().map(text::of_path).unwrap_or_default();
        let host = sysinfo::System::host_name().unwrap_or_default();
        let user = std::env::var("USER").or_else(|_| std::env::var("LOGNAME")).unwrap_or_default();
        Self::new(snapshot, &home, &user, &host)
    }

    fn new(snapshot: &Snapshot, home: &str, user: &str, host: &str) -> Self {
        let mut rules = vec![
            (rule(r"(?<before>://)[^/\s]+(?<after>@)"), HIDDEN.to_owned()),
            (rule(r"(?<before>://[^\s?]+\?)[^\s']+"), HIDDEN.into()),
            (
                rule(&format!(
                    r"(?<before>(?:{SECRET_NAME})=|--[\w-]*api-?key\s+)(?:'[^']*'|[^\s']+)"
                )),
                HIDDEN.into(),
            ),
            (rule(r"\b(?:hf_|ghp_|sk-)[A-Za-z0-9]{20,}"), HIDDEN.into()),
        ];
        let home = home.trim_end_matches('/');
        if !home.is_empty() {
            let pattern =
                format!(r"(?<before>^|[^\w.-]|-[IL]){}(?<after>$|[^\w.-])", regex::escape(home));
            rules.push((rule(&pattern), HOME.into()));
        }
        rules.push((rule(r"(?<before>(?:^|[^\w.-])/home/|/Users/)[\w.@-]+"), "USER".into()));

        let is_package =
            |name: &str| snapshot.python.get().is_some_and(|p| p.distribution(name).is_some());
        let telling =
            |name: &str| name.len() > 2 && !COMMON_NAMES.contains(&name) && !is_package(name);
        let home_name = home.rsplit('/').next().unwrap_or_default();
        let short_host = host.split('.').next().unwrap_or_default();
        for (name, stand_in) in
            [(host, "HOST"), (short_host, "HOST"), (user, "USER"), (home_name, "USER")]
        {
            if telling(name) {
                let pattern =
                    format!(r"(?<before>^|[\W_]){}(?<after>$|[\W_])", regex::escape(name));
                rules.push((rule(&pattern), stand_in.into()));
            }
        }
        let devices = snapshot.gpu.get().into_iter().flat_map(|gpu| &gpu.devices);
        Self {
            rules,
            uuids: devices.map(|device| device.uuid.clone()).collect(),
            uuid: rule(r"\b(GPU|MIG)-[0-9a-f][0-9a-f-]*\b"),
            // Alone, four numbers are a version as often as an address.
            address: rule(r"(://|@|(?:--host|-addr)[ =])(\d{1,3}(?:\.\d{1,3}){3})\b"),
        }
    }

    pub fn text(&self, text: &str) -> String {
        let mut masked =
            self.uuid.replace_all(text, |found: &Captures| self.stand_in_uuid(found)).into_owned();
        for (pattern, stand_in) in &self.rules {
            let replacement = format!("${{before}}{stand_in}${{after}}");
            // Twice, since neighbours such as `/home/a:/home/a` share the character between them.
            for _ in 0..2 {
                if let std::borrow::Cow::Owned(changed) = pattern.replace_all(&masked, &replacement)
                {
                    masked = changed;
                }
            }
        }
        let address = |found: &Captures| match &found[2] {
            "0.0.0.0" | "127.0.0.1" => found[0].to_owned(),
            _ => format!("{}HOST", &found[1]),
        };
        self.address.replace_all(&masked, address).into_owned()
    }

    /// A UUID, or the start of one, keeps naming the same card.
    fn stand_in_uuid(&self, found: &Captures) -> String {
        let mut cards =
            self.uuids.iter().enumerate().filter(|(_, uuid)| uuid.starts_with(&found[0]));
        match (cards.next(), cards.next()) {
            (Some((index, _)), None) => format!("GPU-masked-{index:02}"),
            (Some(_), Some(_)) => "GPU-masked".into(),
            _ => format!("{}-unknown", &found[1]),
        }
    }

    pub fn json(&self, value: &mut Value) {
        self.walk(value, false);
    }

    /// Outside what the user typed, a bare word belongs to the format, even if a host is named so.
    fn walk(&self, value: &mut Value, typed: bool) {
        let is_bare =
            |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        match value {
            Value::String(text) if typed && is_address(text) => *text = "HOST".into(),
            Value::String(text) if typed || !is_bare(text) => *text = self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.walk(item, typed)),
            Value::Object(fields) => {
                for (key, mut field) in std::mem::take(fields) {
                    self.walk(&mut field, typed || TYPED_FIELDS.contains(&&*key));
                    fields.insert(if key.contains('/') { self.text(&key) } else { key }, field);
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn mask() -> Mask {
        let snapshot = json!({"gpu": {"present": {"devices": [{"uuid": "GPU-ab12-34"}, {"uuid": "GPU-ab99-00"}]}}});
        Mask::new(
            &serde_json::from_value(snapshot).unwrap(),
            "/data/u/maria/",
            "maria",
            "node7.lab.example",
        )
    }

    #[test]
    fn what_identifies_goes() {
        for (text, masked) in [
            (
                "/data/u/maria/env:/data/u/maria:/data/u/maria2",
                "/home/USER/env:/home/USER:/data/u/maria2",
            ),
            (
                "-I/data/u/maria/include /scratch/maria_models",
                "-I/home/USER/include /scratch/USER_models",
            ),
            ("/home/other/x /mnt/c/Users/Other/y", "/home/USER/x /mnt/c/Users/USER/y"),
            ("node7.lab.example /local/node7/x", "HOST /local/HOST/x"),
            ("git+https://me:p@ss@example.com/x?sig=1", "git+https://MASKED@example.com/x?MASKED"),
            (
                "HF_TOKEN=abc sglang --api-key 'a b' --host 10.1.2.3",
                "HF_TOKEN=MASKED sglang --api-key MASKED --host HOST",
            ),
            ("GPU-ab99,GPU-ab,GPU-ff", "GPU-masked-01,GPU-masked,GPU-unknown"),
        ] {
            assert_eq!(mask().text(text), masked);
        }
    }

    #[test]
    fn facts_stay() {
        for text in [
            "12.8.4.1",
            "--host 0.0.0.0",
            "--kt-max-deferred-experts-per-token=2",
            "a GPU-bound run",
        ] {
            assert_eq!(mask().text(text), text);
        }
    }

    #[test]
    fn only_typed_words_can_be_names_or_addresses() {
        let words = json!(["node7", "10.0.0.2", "0.0.0.0"]);
        let mut value = json!({"arguments": words, "other": words});
        mask().json(&mut value);
        assert_eq!(value, json!({"arguments": ["HOST", "HOST", "0.0.0.0"], "other": words}));
    }
}
