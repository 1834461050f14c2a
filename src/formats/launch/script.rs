//! Finds the launch command in a script, with the variables and the folder that it runs with.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};

use super::shell::{Shell, Word, assignment};
use super::{Command, EXPECTED, find_entry};

/// What the lines before the command have set up.
#[derive(Default)]
struct Setup {
    exported: BTreeMap<String, Option<Word>>,
    directory: Option<Word>,
    /// How many `if`, `case` and loop blocks are open. Whether their lines run is not known.
    branches: usize,
}

/// Reads the first launch command of `text`. `folder` is where the script itself is.
pub fn parse_script(
    text: &str,
    folder: &Path,
    inherited: &dyn Fn(&str) -> Option<String>,
) -> Result<Command> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut shell = Shell::new(&text, inherited);
    let mut setup = Setup::default();
    let mut words = loop {
        let Some(statement) = shell.statement()? else {
            bail!("found no launch command; {EXPECTED}");
        };
        let words = setup.strip_keywords(statement.words);
        if words.first().is_some_and(|first| !only_mentions(&first.text))
            && find_entry(&words).is_some()
        {
            break words;
        }
        setup.apply(&words, &mut shell, folder);
    };

    // Lines that begin with a flag were meant to continue the command, and do not.
    let mut cut_at_line = None;
    while let Ok(Some(rest)) = shell.statement() {
        if !rest.words[0].text.trim_start().starts_with("--") {
            break;
        }
        cut_at_line.get_or_insert(rest.line);
        words.pop_if(|word| word.text.trim().is_empty());
        words.extend(rest.words);
    }

    let mut command = Command::assemble(words, setup.exported)?;
    command.cut_at_line = cut_at_line;
    command.directory = setup.directory.map(|word| command.keep(word));
    Ok(command)
}

/// Programs that scripts give the server's name to without starting it.
fn only_mentions(program: &str) -> bool {
    matches!(program, "echo" | "printf" | "pkill" | "pgrep" | "grep" | "which" | "command" | "[")
}

impl Setup {
    fn strip_keywords(&mut self, mut words: Vec<Word>) -> Vec<Word> {
        let mut keywords = 0;
        for word in &words {
            match word.text.as_str() {
                "if" | "case" | "for" | "while" | "until" => self.branches += 1,
                "fi" | "esac" | "done" => self.branches = self.branches.saturating_sub(1),
                // `$` is the prompt, copied with the command.
                "then" | "elif" | "else" | "do" | "{" | "$" => {}
                _ => break,
            }
            keywords += 1;
        }
        words.split_off(keywords)
    }

    fn apply(&mut self, words: &[Word], shell: &mut Shell, script_folder: &Path) {
        let Some((program, operands)) = words.split_first() else {
            return;
        };
        match program.text.as_str() {
            "export" => operands.iter().for_each(|word| self.assign(word, true, shell)),
            "local" | "readonly" | "declare" => {
                operands.iter().for_each(|word| self.assign(word, false, shell));
            }
            "unset" => {
                for word in operands.iter().filter(|word| !word.text.starts_with('-')) {
                    shell.assign(&word.text, Word::default());
                    self.exported.insert(word.text.clone(), None);
                }
            }
            "cd" => {
                if let Some(target) = operands.last() {
                    self.change_directory(target, script_folder);
                }
            }
            _ if words.iter().all(|word| assignment(&word.text).is_some()) => {
                words.iter().for_each(|word| self.assign(word, false, shell));
            }
            _ => {}
        }
    }

    /// Takes `NAME=value`, or the bare `NAME` of `export NAME`.
    fn assign(&mut self, word: &Word, export: bool, shell: &mut Shell) {
        let name = match assignment(&word.text) {
            Some((name, value)) => {
                let value = match self.branches {
                    0 => Word { text: value.to_owned(), unexpanded: word.unexpanded },
                    _ => Word { text: format!("${{{name}}}"), unexpanded: true },
                };
                shell.assign(name, value);
                name
            }
            None => &word.text,
        };
        if (export || self.exported.contains_key(name))
            && let Some(value) = shell.value(name).and_then(|value| value.into_iter().next())
        {
            self.exported.insert(name.to_owned(), Some(value));
        }
    }

    fn change_directory(&mut self, target: &Word, script_folder: &Path) {
        let from = self.directory.take().unwrap_or_default();
        let is_script_folder = target.text.starts_with("$(dirname") && target.text.ends_with(')');
        self.directory = Some(if is_script_folder {
            Word::literal(script_folder.to_string_lossy())
        } else {
            Word {
                text: Path::new(&from.text).join(&target.text).to_string_lossy().into_owned(),
                unexpanded: from.unexpanded || target.unexpanded,
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(script: &str) -> Result<Command> {
        let inherited = |name: &str| (name == "HOME").then(|| "/home/me".to_owned());
        parse_script(script, Path::new("/scripts"), &inherited)
    }

    fn line(script: &str) -> String {
        parse(script).unwrap().argv().join("|")
    }

    #[test]
    fn continuations_and_line_endings_do_not_matter() {
        let clean = "python -m sglang.launch_server \\\n  --model '/my models/模型' \\\n  --tp=2\n";
        let expected = "python|-m|sglang.launch_server|--model|/my models/模型|--tp|2";
        assert_eq!(line(clean), expected);
        assert_eq!(line(&clean.replace('\n', "\r\n")), expected);
        assert_eq!(line(&clean.replace('\n', "\r")), expected);
        assert_eq!(line(clean.trim_end()), expected);
    }

    #[test]
    fn expands_variables_arrays_defaults_and_home() {
        let script = r#"#!/bin/bash
            set -euo pipefail  # it's strict
            ROOT=~/models; export CUDA_VISIBLE_DEVICES=0,1
            EXTRA="--tp 2"
            ARGS=(
                --model "$ROOT/a b"  # the model
            )
            ARGS+=(--port "${PORT:-8000}")
            echo python -m sglang.launch_server
            cd "$(dirname "$0")" && exec python3 -m sglang.launch_server "${ARGS[@]}" $EXTRA "$@" \
                >log 2>&1 &
        "#;
        assert_eq!(
            line(script),
            "env|-C|/scripts|CUDA_VISIBLE_DEVICES=0,1|python3|-m|sglang.launch_server\
             |--model|/home/me/models/a b|--port|8000|--tp|2"
        );
    }

    #[test]
    fn what_only_running_can_tell_is_marked() {
        let command = parse(
            "if true; then M=FP8; else M=BF16; fi\n\
             python -m sglang.launch_server --kt-cpuinfer $(nproc) --model $1 --kt-method $M --tp 1",
        );
        assert_eq!(Vec::from_iter(command.unwrap().unexpanded), ["$(nproc)", "${1}", "${M}"]);
    }

    #[test]
    fn notices_a_command_that_the_shell_would_cut_short() {
        for gap in ["\\ \n", "\n", "\\\n# --old 1 \\\n"] {
            let command = parse(&format!("python -m sglang.launch_server --tp 1 {gap} --port 2"));
            let command = command.unwrap();
            assert_eq!(command.cut_at_line, Some(1 + gap.matches('\n').count()), "{gap:?}");
            assert_eq!(command.argv()[3..], ["--tp", "1", "--port", "2"]);
        }
    }

    #[test]
    fn bad_scripts_are_refused_with_the_reason() {
        let bomb = format!("A=xxxxxxxx\n{}", "A=$A$A\n".repeat(60));
        for (script, reason) in [
            ("ls -l\n", "no launch command"),
            ("\npython -m sglang.launch_server --model \"x", "line 2: a \" is never closed"),
            (&bomb, "limit"),
        ] {
            let error = parse(script).unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
        }
    }

    #[test]
    fn any_quoted_words_are_read_back_unchanged() {
        let mut random = fastrand::Rng::with_seed(5);
        let alphabet: Vec<char> = "a1 \t\n'\"\\$`#;&|()<>~=*{}é".chars().collect();
        for _ in 0..2000 {
            let value: String =
                (0..random.usize(..8)).filter_map(|_| random.choice(&alphabet)).collect();
            let argv = ["python", "-m", "sglang.launch_server", "--model", &value];
            assert_eq!(parse(&shlex::try_join(argv).unwrap()).unwrap().argv(), argv);
        }
    }
}
