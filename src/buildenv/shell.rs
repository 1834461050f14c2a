//! Writes variables so that each reader gets back exactly their text.

use anyhow::{Result, bail};

use super::{Configuration, Variable};
use crate::formats::text::raw_byte;
use crate::report::{printable, shell_word};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Shell {
    /// `export` lines, for bash and zsh
    #[default]
    #[value(aliases = ["sh", "zsh"])]
    Bash,
    /// `set -gx` lines
    Fish,
    /// A .env file
    Dotenv,
    /// `ENV` lines for a Dockerfile
    Docker,
}

impl Shell {
    pub fn script(self, configuration: &Configuration) -> Result<String> {
        let mut lines = Vec::new();
        for variable in &configuration.variables {
            lines.push(comment(&variable.reason));
            lines.push(self.assignment(variable)?);
        }
        lines
            .extend(configuration.remarks.iter().map(|remark| comment(&format!("note: {remark}"))));
        Ok(lines.into_iter().map(|line| line + "\n").collect())
    }

    fn assignment(self, Variable { name, value, .. }: &Variable) -> Result<String> {
        let is_plain = shell_word(value) == *value;
        let is_unwritable = |c: char| c.is_control() || raw_byte(c).is_some();
        if matches!(self, Self::Dotenv | Self::Docker) && value.contains(is_unwritable) {
            bail!("this format cannot hold {name}, which has a control character or is not UTF-8");
        }
        Ok(match self {
            Self::Bash => format!("export {name}={}", shell_word(value)),
            Self::Fish if is_plain => format!("set -gx {name} {value}"),
            Self::Fish => format!("set -gx {name} {}", fish_word(value)),
            Self::Dotenv if is_plain => format!("{name}={value}"),
            // Only single quotes mean the same to every reader of .env files.
            Self::Dotenv if !value.contains('\'') => format!("{name}='{value}'"),
            Self::Dotenv => format!("{name}=\"{}\"", escaped(value, "\\\"$`")),
            Self::Docker => format!("ENV {name}=\"{}\"", escaped(value, "\\\"$")),
        })
    }
}

/// A backslash at the end would carry a Dockerfile's or fish's comment on to the next line.
fn comment(text: &str) -> String {
    format!("# {}", printable(text).trim_end_matches(['\\', ' ']))
}

fn escaped(value: &str, special: &str) -> String {
    value.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])).collect()
}

/// Control characters and raw bytes go outside the quotes, where fish reads escapes.
fn fish_word(value: &str) -> String {
    let spell = |c: char| match c {
        '\\' | '\'' => format!("\\{c}"),
        c if c.is_control() => format!("'\\u{:04x}'", u32::from(c)),
        c => raw_byte(c).map_or(c.into(), |byte| format!("'\\X{byte:02x}'")),
    };
    format!("'{}'", value.chars().map(spell).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(shell: Shell, value: &str) -> Result<String> {
        shell.assignment(&Variable { name: "A", value: value.into(), reason: String::new() })
    }

    #[test]
    fn files_get_each_readers_quoting() {
        assert_eq!(line(Shell::Docker, r#"/a "b" $c\"#).unwrap(), r#"ENV A="/a \"b\" \$c\\""#);
        assert_eq!(line(Shell::Dotenv, "86;89").unwrap(), "A='86;89'");
        assert_eq!(line(Shell::Dotenv, "/it's $x").unwrap(), r#"A="/it's \$x""#);
        assert!(line(Shell::Docker, "a\nRUN b").is_err());
    }

    #[test]
    fn a_comment_stays_on_its_line() {
        assert_eq!(comment("a\nb \\"), r"# a\nb");
    }
}
