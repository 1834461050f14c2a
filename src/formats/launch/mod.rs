//! A server's launch command, read from its words or from a shell script. It is never run.

pub mod flags;
mod script;
mod shell;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

pub use script::parse_script;
use shell::{Word, assignment};

const EXPECTED: &str = "expected `python -m sglang.launch_server ...`, `sglang serve ...`, or the \
    older `python -m ktransformers.local_chat ...` or `ktransformers.server.main ...`";

/// The program that a command starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Entry {
    /// sglang's server, with kt-kernel for the experts on the CPU.
    #[default]
    Sglang,
    /// The chat program of the old stack, KTransformers up to 0.4.
    LocalChat,
    /// The server of the old stack.
    OldServer,
    /// kt-kernel's `convert_cpu_weights.py`, which runs for an hour before any server does.
    Converter,
}

impl Entry {
    pub fn is_old_stack(self) -> bool {
        matches!(self, Self::LocalChat | Self::OldServer)
    }
}

/// A flag as it was typed, with the words up to the next one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Argument {
    /// Empty for the words before the first flag.
    pub flag: String,
    pub values: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Command {
    pub entry: Entry,
    /// What the command or its script sets, or with `None` unsets. Secrets are left out.
    pub variables: BTreeMap<String, Option<String>>,
    /// Where the script changes to before the command.
    pub directory: Option<String>,
    /// The words up to the entry point, such as `numactl -i all python -m sglang.launch_server`.
    pub program: Vec<String>,
    pub arguments: Vec<Argument>,
    /// What the file of `--config` sets. The command's own arguments win.
    pub from_config: Vec<Argument>,
    /// The words whose real value is not known here, such as `$(nproc)` or a hidden API key.
    pub unexpanded: BTreeSet<String>,
    /// The script's first line of flags that the shell would not join to the command.
    pub cut_at_line: Option<usize>,
}

impl Command {
    /// Reads a command that a shell has already split. One word is a command that was quoted whole.
    pub fn from_words(
        words: &[String],
        inherited: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        if let [line] = words {
            return parse_script(line, Path::new("."), inherited);
        }
        // A paste with CRLF line ends leaves carriage returns in the words.
        let words = words.iter().filter(|word| *word != "\r");
        let words = words.map(|word| Word::literal(word.trim_end_matches('\r')));
        Self::assemble(words.collect(), BTreeMap::new())
    }

    fn assemble(
        mut words: Vec<Word>,
        mut variables: BTreeMap<String, Option<Word>>,
    ) -> Result<Self> {
        let Some((entry, end)) = find_entry(&words) else {
            bail!("this is not a launch command that kt knows; {EXPECTED}");
        };
        let arguments = words.split_off(end);
        let mut command = Self { entry, ..Self::default() };

        let mut prefix = words.into_iter();
        while let Some(word) = prefix.next() {
            if let Some((name, value)) = assignment(&word.text) {
                let value = Word { text: value.to_owned(), ..word };
                variables.insert(name.to_owned(), Some(value));
                continue;
            }
            match (file_name(&word.text), command.program.is_empty()) {
                ("docker" | "podman", _) => bail!(
                    "this command runs in a container, whose files and packages kt cannot see \
                     from outside; run kt in the container, with the command that follows the image"
                ),
                ("env" | "exec" | "time", true) => {}
                ("-u", true) => variables.extend(prefix.next().map(|name| (name.text, None))),
                ("-C", true) => command.directory = prefix.next().map(|word| command.keep(word)),
                _ => {
                    let text = command.keep(word);
                    command.program.push(text);
                }
            }
        }
        for (name, value) in variables.into_iter().filter(|(name, _)| !is_secret(name)) {
            let value = value.map(|word| command.keep(word));
            command.variables.insert(name, value);
        }
        arguments.into_iter().for_each(|word| command.push_argument(word));
        Ok(command)
    }

    fn keep(&mut self, word: Word) -> String {
        if word.unexpanded {
            self.unexpanded.insert(word.text.clone());
        }
        word.text
    }

    fn push_argument(&mut self, mut word: Word) {
        let is_flag = is_flag(&word.text);
        if is_flag || self.arguments.is_empty() {
            self.arguments.push(Argument::default());
        }
        let last = self.arguments.len() - 1;
        if is_flag {
            let Some((flag, value)) = word.text.split_once('=') else {
                self.arguments[last].flag = self.keep(word);
                return;
            };
            self.arguments[last].flag = flag.to_owned();
            word.text = value.to_owned();
        }
        if is_secret(&self.arguments[last].flag) {
            word.text = "<hidden>".to_owned();
            word.unexpanded = true;
        }
        let value = self.keep(word);
        self.arguments[last].values.push(value);
    }

    /// The Python that the command names by path, which is then the one to inspect.
    pub fn interpreter(&self) -> Option<&str> {
        self.program.iter().map(String::as_str).find(|word| {
            word.contains('/')
                && file_name(word).starts_with("python")
                && !self.unexpanded.contains(*word)
        })
    }

    /// The command as one argument list, which begins with `env` if it needs variables.
    pub fn argv(&self) -> Vec<String> {
        let mut argv = Vec::new();
        if let Some(directory) = &self.directory {
            argv.extend(["-C".to_owned(), directory.clone()]);
        }
        for (name, _) in self.variables.iter().filter(|(_, value)| value.is_none()) {
            argv.extend(["-u".to_owned(), name.clone()]);
        }
        for (name, value) in &self.variables {
            argv.extend(value.iter().map(|value| format!("{name}={value}")));
        }
        if !argv.is_empty() {
            argv.insert(0, "env".to_owned());
        }
        argv.extend(self.program.iter().cloned());
        for Argument { flag, values } in &self.arguments {
            match values.as_slice() {
                [value] if is_flag(value) => argv.push(format!("{flag}={value}")),
                _ if flag.is_empty() => argv.extend(values.iter().cloned()),
                _ => argv.extend(std::iter::once(flag).chain(values).cloned()),
            }
        }
        argv
    }
}

/// The entry point, and the number of words up to and including it.
fn find_entry(words: &[Word]) -> Option<(Entry, usize)> {
    let mut previous = "";
    let mut starts_command = true;
    for (index, word) in words.iter().enumerate() {
        let text = word.text.as_str();
        let entry = match (file_name(previous), file_name(text)) {
            ("-m", "sglang.launch_server") | ("sglang", "serve") | (_, "launch_server.py") => {
                Some(Entry::Sglang)
            }
            ("-m", "ktransformers.local_chat") | (_, "local_chat.py") => Some(Entry::LocalChat),
            (_, "convert_cpu_weights.py") => Some(Entry::Converter),
            ("-m", "ktransformers.server.main") => Some(Entry::OldServer),
            (_, "ktransformers") if starts_command => Some(Entry::OldServer),
            _ => text.ends_with("server/main.py").then_some(Entry::OldServer),
        };
        if let Some(entry) = entry.filter(|_| assignment(text).is_none()) {
            return Some((entry, index + 1));
        }
        starts_command &= assignment(text).is_some() || matches!(text, "env" | "exec" | "nohup");
        previous = text;
    }
    None
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// As argparse sees it: a negative number, or a word with a space before any `=`, is a value.
fn is_flag(word: &str) -> bool {
    let name = word.split('=').next().unwrap_or(word);
    name.len() > 1 && name.starts_with('-') && !name.contains(' ') && name.parse::<f64>().is_err()
}

/// Reports and snapshots get pasted in public.
fn is_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let last_part = name.rsplit(['-', '_']).next().unwrap_or_default();
    let is_count = name.ends_with("per-token");
    !is_count && matches!(last_part, "key" | "apikey" | "token" | "secret" | "password" | "proxy")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Command> {
        Command::from_words(&shlex::split(line).unwrap(), &|_| None)
    }

    #[test]
    fn separates_variables_program_and_arguments() {
        let command = parse(
            "A=1 env -u B numactl -i all /venv/bin/python -m sglang.launch_server \
             --tp=2 --chunked-prefill-size -1 --kt-numa-nodes 0 1",
        )
        .unwrap();
        assert_eq!(command.variables, [("A".into(), Some("1".into())), ("B".into(), None)].into());
        assert_eq!(command.interpreter(), Some("/venv/bin/python"));
        let values: Vec<_> = command.arguments.iter().map(|a| a.values.join(",")).collect();
        assert_eq!(values, ["2", "-1", "0,1"]);
        assert_eq!(Command::from_words(&command.argv(), &|_| None).unwrap(), command);
    }

    #[test]
    fn knows_each_entry_point() {
        for (line, entry) in [
            ("uv run sglang serve --model m", Entry::Sglang),
            ("'python -m sglang.launch_server --model m'", Entry::Sglang),
            ("python ktransformers/local_chat.py --cpu_infer 4", Entry::LocalChat),
            ("python ktransformers/server/main.py --port 1", Entry::OldServer),
            ("A=1 ktransformers --port 1", Entry::OldServer),
        ] {
            assert_eq!(parse(line).unwrap().entry, entry, "{line}");
        }
        assert!(parse("pip install ktransformers").is_err());
        let error = parse("docker run image python -m sglang.launch_server").unwrap_err();
        assert!(error.to_string().contains("container"));
    }

    #[test]
    fn secrets_are_not_kept() {
        let command = parse(
            "HF_TOKEN=s3cret python -m sglang.launch_server --api-key=s3cret \
             --kt-max-deferred-experts-per-token 2",
        );
        let saved = serde_json::to_string(&command.unwrap()).unwrap();
        assert!(!saved.contains("s3cret") && saved.contains(r#"["2"]"#), "{saved}");
    }
}
