//! Keeps text from the machine as text, in a terminal and in a shell line.

use std::fmt::Write;

use crate::formats::text::{raw_byte, to_path};

/// Whether a character can move the cursor, start an escape sequence or reorder what is shown.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || raw_byte(c).is_some()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// One line, with control characters spelled out.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match (c, raw_byte(c)) {
            (_, Some(byte)) => shown.extend(byte.escape_ascii().map(char::from)),
            ('\t', _) => shown.push(' '),
            _ if is_unsafe(c) => shown.extend(c.escape_default()),
            _ => shown.push(c),
        }
    }
    shown
}

/// One word for a shell. `shlex` would quote every `torch==2.9.1`, and leave control characters raw.
pub fn shell_word(word: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-+=.,:/@%".contains(c);
    if !word.is_empty() && !word.starts_with('=') && word.chars().all(plain) {
        return word.into();
    }
    if !word.contains(is_unsafe) {
        return format!("'{}'", word.replace('\'', r"'\''"));
    }
    let bytes = to_path(word).into_os_string().into_encoded_bytes();
    let escaped = bytes.into_iter().fold(String::new(), |mut escaped, byte| {
        let _ = match byte {
            byte if plain(byte.into()) => write!(escaped, "{}", char::from(byte)),
            byte => write!(escaped, "\\x{byte:02x}"),
        };
        escaped
    });
    format!("$'{escaped}'")
}

/// A command that can be pasted into bash or zsh.
pub fn shell_line(argv: &[impl AsRef<str>]) -> String {
    argv.iter().map(|word| shell_word(word.as_ref())).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_do_not_reach_the_terminal() {
        assert_eq!(printable("a\x1b[2Jb\r\n模型\u{202e}"), r"a\u{1b}[2Jb\r\n模型\u{202e}");
    }

    #[test]
    fn a_byte_that_is_not_utf8_can_be_read_and_pasted() {
        use std::os::unix::ffi::OsStrExt;
        let path = crate::formats::text::of_path(std::ffi::OsStr::from_bytes(b"/caf\xe9"));
        assert_eq!((&*printable(&path), &*shell_word(&path)), (r"/caf\xe9", r"$'/caf\xe9'"));
    }

    #[test]
    fn any_word_survives_bash() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet: Vec<char> = "a1= '\"$`\\!*~#;&|<>(){}\n\t\x1b模".chars().collect();
        let mut word =
            || (0..random.usize(..6)).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
        let words: Vec<String> = (0..500).map(|_| word()).collect();
        let line = shell_line(&words);
        assert!(!line.contains(is_unsafe));
        let script = format!(r"printf '%s\0' {line}");
        let echoed = std::process::Command::new("bash").args(["-c", &script]).output().unwrap();
        assert_eq!(String::from_utf8(echoed.stdout).unwrap(), words.join("\0") + "\0");
    }
}
