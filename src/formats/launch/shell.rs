//! Enough of the shell's language to read a launch script: words, quotes, comments, variables and
//! arrays. Nothing is run, so a word that needs a command's output is marked as not known.

use std::collections::HashMap;
use std::iter::Peekable;
use std::str::Chars;

use anyhow::{Result, bail, ensure};

/// Variables that double themselves line by line reach this within a few dozen lines.
const MAX_EXPANDED_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Word {
    pub text: String,
    /// Part of the text, such as `$(nproc)`, stands for something that only running can tell.
    pub unexpanded: bool,
}

impl Word {
    pub fn literal(text: impl Into<String>) -> Self {
        Self { text: text.into(), unexpanded: false }
    }

    fn unknown(text: String) -> Self {
        Self { text, unexpanded: true }
    }
}

/// One simple command, without its redirections.
pub struct Statement {
    pub line: usize,
    pub words: Vec<Word>,
}

/// The words of a statement so far. `open` is the one being written.
#[derive(Default)]
struct Words {
    done: Vec<Word>,
    open: Option<Word>,
    /// The open word, or else the next, is the target of a redirection.
    redirected: bool,
}

impl Words {
    fn open(&mut self) -> &mut Word {
        self.open.get_or_insert_default()
    }

    fn open_text(&self) -> &str {
        self.open.as_ref().map_or("", |word| &word.text)
    }

    fn close(&mut self) {
        if let Some(word) = self.open.take()
            && !std::mem::take(&mut self.redirected)
        {
            self.done.push(word);
        }
    }
}

pub struct Shell<'a> {
    chars: Peekable<Chars<'a>>,
    line: usize,
    inherited: &'a dyn Fn(&str) -> Option<String>,
    /// A plain variable is an array of one.
    variables: HashMap<String, Vec<Word>>,
    expanded_bytes: usize,
}

impl<'a> Shell<'a> {
    pub fn new(script: &'a str, inherited: &'a dyn Fn(&str) -> Option<String>) -> Self {
        Self {
            chars: script.chars().peekable(),
            line: 1,
            inherited,
            // The script is read as if it were started with no arguments.
            variables: [("@".into(), Vec::new()), ("*".into(), Vec::new())].into(),
            expanded_bytes: 0,
        }
    }

    pub fn assign(&mut self, name: &str, value: Word) {
        self.variables.insert(name.to_owned(), vec![value]);
    }

    pub fn value(&self, name: &str) -> Option<Vec<Word>> {
        let inherited = || (self.inherited)(name).map(|text| vec![Word::literal(text)]);
        self.variables.get(name).cloned().or_else(inherited)
    }

    /// The next statement that has any words, expanded with the variables assigned so far.
    pub fn statement(&mut self) -> Result<Option<Statement>> {
        while self.chars.peek().is_some() {
            let line = self.line;
            let words = self.words(false)?;
            if !words.is_empty() {
                return Ok(Some(Statement { line, words }));
            }
        }
        Ok(None)
    }

    fn next(&mut self) -> Option<char> {
        let next = self.chars.next();
        self.line += usize::from(next == Some('\n'));
        next
    }

    fn next_while(&mut self, wanted: impl Fn(char) -> bool) -> String {
        std::iter::from_fn(|| self.chars.next_if(|&c| wanted(c))).collect()
    }

    fn words(&mut self, in_array: bool) -> Result<Vec<Word>> {
        let mut words = Words::default();
        while let Some(c) = self.next() {
            match c {
                '\n' if in_array => words.close(),
                '(' if !in_array && words.open_text().ends_with('=') => self.array(&mut words)?,
                '\n' | ';' | '|' | '&' | '(' | ')' => break,
                ' ' | '\t' => words.close(),
                '#' if words.open.is_none() => drop(self.next_while(|c| c != '\n')),
                '<' | '>' => {
                    words.open.take_if(|word| word.text.parse::<u8>().is_ok());
                    words.close();
                    self.next_while(|c| matches!(c, '<' | '>' | '&'));
                    words.redirected = true;
                }
                '\\' => match self.next() {
                    Some('\n') | None => {}
                    Some(c) => words.open().text.push(c),
                },
                '\'' => words.open().text += &self.enclosed('\'', '\'')?,
                '"' => self.double_quoted(&mut words)?,
                '$' | '`' => {
                    let splits = assignment(words.open_text()).is_none();
                    self.expand(c, &mut words, splits)?;
                }
                '~' if words.open_text().is_empty() || words.open_text().ends_with('=') => {
                    words.open().text += &(self.inherited)("HOME").unwrap_or_else(|| "~".into());
                }
                c => words.open().text.push(c),
            }
        }
        words.close();
        Ok(words.done)
    }

    /// `NAME=( ... )` or `NAME+=( ... )`, from just after the parenthesis.
    fn array(&mut self, words: &mut Words) -> Result<()> {
        let target = words.open.take().unwrap_or_default().text;
        let elements = self.words(true)?;
        let name = target.trim_end_matches(['+', '=']);
        let array = self.variables.entry(name.to_owned()).or_default();
        if !target.ends_with("+=") {
            array.clear();
        }
        array.extend(elements);
        Ok(())
    }

    fn double_quoted(&mut self, words: &mut Words) -> Result<()> {
        let line = self.line;
        if self.chars.peek() == Some(&'"') {
            words.open();
        }
        loop {
            match self.next() {
                None => bail!("line {line}: a \" is never closed"),
                Some('"') => return Ok(()),
                Some(c @ ('$' | '`')) => self.expand(c, words, false)?,
                Some('\\') if matches!(self.chars.peek(), Some('\n' | '"' | '\\' | '$' | '`')) => {
                    words.open().text.extend(self.next().filter(|&c| c != '\n'));
                }
                Some(c) => words.open().text.push(c),
            }
        }
    }

    /// The text up to the matching `close`, from just after `open`.
    fn enclosed(&mut self, open: char, close: char) -> Result<String> {
        let line = self.line;
        let mut text = String::new();
        let mut depth = 0_usize;
        loop {
            let Some(c) = self.next() else {
                bail!("line {line}: a {open} is never closed");
            };
            if c == close && depth == 0 {
                return Ok(text);
            }
            depth = depth + usize::from(c == open) - usize::from(c == close);
            text.push(c);
        }
    }

    fn expand(&mut self, sigil: char, words: &mut Words, splits: bool) -> Result<()> {
        for (index, element) in self.expansion(sigil)?.into_iter().enumerate() {
            self.expanded_bytes += element.text.len() + 1;
            ensure!(
                self.expanded_bytes <= MAX_EXPANDED_BYTES,
                "line {}: the variables expand to more than the limit of {MAX_EXPANDED_BYTES} bytes",
                self.line
            );
            if index > 0 {
                words.close();
            }
            if element.unexpanded || !splits {
                words.open().unexpanded |= element.unexpanded;
                words.open().text += &element.text;
                continue;
            }
            for c in element.text.chars() {
                if c.is_ascii_whitespace() {
                    words.close();
                } else {
                    words.open().text.push(c);
                }
            }
        }
        Ok(())
    }

    fn expansion(&mut self, sigil: char) -> Result<Vec<Word>> {
        if sigil == '`' {
            return Ok(vec![Word::unknown(format!("`{}`", self.enclosed('`', '`')?))]);
        }
        if self.chars.next_if_eq(&'(').is_some() {
            return Ok(vec![Word::unknown(format!("$({})", self.enclosed('(', ')')?))]);
        }
        let parameter = match self.chars.next_if(|c| matches!(c, '{' | '@' | '*')) {
            Some('{') => self.enclosed('{', '}')?,
            Some(all_arguments) => all_arguments.into(),
            None => self.next_while(is_name_char),
        };
        if parameter.is_empty() {
            return Ok(vec![Word::literal("$")]);
        }
        let unknown = || vec![Word::unknown(format!("${{{parameter}}}"))];
        Ok(self.parameter(&parameter).unwrap_or_else(unknown))
    }

    /// The value of `NAME`, `NAME[@]` or `NAME:-default`.
    fn parameter(&self, parameter: &str) -> Option<Vec<Word>> {
        let Some((name, default)) = parameter.split_once(['-', '=']) else {
            return self.value(parameter.trim_end_matches("[@]"));
        };
        let set = self.value(name.trim_end_matches(':'));
        set.filter(|value| value.iter().any(|word| !word.text.is_empty())).or_else(|| {
            let default = default.trim_matches(['"', '\'']);
            (!default.contains(['$', '`', '~'])).then(|| vec![Word::literal(default)])
        })
    }
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Splits `NAME=value`.
pub fn assignment(word: &str) -> Option<(&str, &str)> {
    let (name, rest) = word.split_at(word.find(|c| !is_name_char(c))?);
    let value = rest.strip_prefix('=')?;
    name.starts_with(|c: char| !c.is_ascii_digit()).then_some((name, value))
}
