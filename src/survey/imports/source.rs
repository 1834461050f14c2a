//! Reads the module-level statements of Python source, without running or fully parsing it.
//!
//! Most of any module is the bodies of functions and classes, which do not run at import. They are
//! skipped a line at a time, minding only strings.

use memchr::{memchr, memchr2, memchr3};

/// A logical line that runs at import, if the blocks around it let it.
#[derive(Clone, Copy)]
struct Statement<'a> {
    text: &'a [u8],
    offset: usize,
    indent: usize,
}

/// When a module-level statement runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Guard {
    Always,
    /// Under sglang's `if _is_cuda:`.
    OnCuda,
    /// In a `try:`, whose handler may hide the failure.
    Tried,
    Conditional,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Import {
    /// With the leading dots of a relative import.
    pub module: String,
    /// Empty for a plain `import module`.
    pub names: Vec<String>,
    pub guard: Guard,
    /// The `x` of each `if is_x_available():` around it, which `guard` leaves out.
    pub if_available: Vec<String>,
    pub offset: usize,
}

#[derive(Debug, Default)]
pub struct Outline {
    pub imports: Vec<Import>,
    /// The offset of a `raise` that nothing guards.
    pub raises: Option<usize>,
    /// Whether it adds to `sys.path`, after which any import may succeed.
    pub extends_path: bool,
}

pub fn outline(source: &[u8]) -> Outline {
    let mut outline = Outline::default();
    let mut blocks: Vec<(usize, Guard)> = Vec::new();
    let mut tested: Vec<(usize, &str)> = Vec::new();
    for statement in statements(source) {
        blocks.retain(|&(indent, _)| indent < statement.indent);
        tested.retain(|&(indent, _)| indent < statement.indent);
        let guard = match blocks.last() {
            Some(&(_, guard)) => guard,
            None if statement.indent == 0 => Guard::Always,
            None => Guard::Conditional,
        };
        let mut words = tokens(statement.text).take_while(|&token| token != ";");
        let mut import = |module, names| {
            let if_available = tested.iter().map(|&(_, name)| name.into()).collect();
            let offset = statement.offset;
            outline.imports.push(Import { module, names, guard, if_available, offset })
        };
        match words.next() {
            Some("import") => {
                listed(words).into_iter().for_each(|module| import(module, Vec::new()))
            }
            Some("from") => {
                let module = words.by_ref().take_while(|&word| word != "import").collect();
                import(module, listed(words));
            }
            Some("raise") if guard == Guard::Always && tested.is_empty() => {
                outline.raises = outline.raises.or(Some(statement.offset))
            }
            Some("sys") => outline.extends_path |= words.nth(1) == Some("path"),
            Some("try") => blocks.push((statement.indent, guard.max(Guard::Tried))),
            Some("if") => {
                let condition: Vec<_> = words.take_while(|&word| word != ":").collect();
                let own = match availability_tests(&condition) {
                    _ if holds_on_cuda(&condition) => Guard::OnCuda,
                    Some(names) => {
                        tested.extend(names.into_iter().map(|name| (statement.indent, name)));
                        Guard::Always
                    }
                    None => Guard::Conditional,
                };
                blocks.push((statement.indent, guard.max(own)));
            }
            Some("elif" | "else" | "except" | "finally" | "with" | "for" | "while" | "match") => {
                blocks.push((statement.indent, Guard::Conditional));
            }
            _ => {}
        }
    }
    outline
}

/// Every identifier in the module-level statements: a superset of the names that they bind.
pub fn identifiers(source: &[u8]) -> impl Iterator<Item = &str> {
    statements(source).flat_map(|statement| {
        let most = if opens_definition(statement.text) { 3 } else { usize::MAX };
        // `from torch.nn.modules import x` binds x alone.
        let mut in_path = statement.text.starts_with(b"from ");
        let bound = tokens(statement.text).skip_while(move |&token| {
            in_path &= token != "import";
            in_path
        });
        bound.take(most).filter(|token| is_word(token.as_bytes()[0]))
    })
}

/// The comma-separated items, as tokens, of the bracket that `source` starts with.
pub fn bracketed(source: &[u8]) -> Vec<Vec<&str>> {
    let mut items = Vec::new();
    let mut item = Vec::new();
    let mut depth = 0;
    for token in tokens(source).skip(1) {
        match token {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" if depth == 0 => break,
            ")" | "]" | "}" => depth -= 1,
            "," if depth == 0 => {
                items.push(std::mem::take(&mut item));
                continue;
            }
            _ => {}
        }
        item.push(token);
    }
    items.extend((!item.is_empty()).then_some(item));
    items
}

/// The number and the text of the line at `offset`.
pub fn line_at(source: &[u8], offset: usize) -> (usize, String) {
    let (before, rest) = source.split_at(offset.min(source.len()));
    let text = String::from_utf8_lossy(&rest[..line_end(rest, 0)]);
    (memchr::memchr_iter(b'\n', before).count() + 1, format!("{:.200}", text.trim()))
}

/// The dotted names of `a.b as c, d`, in brackets or not.
fn listed<'a>(words: impl Iterator<Item = &'a str>) -> Vec<String> {
    let words: Vec<_> = words.filter(|word| !matches!(*word, "(" | ")")).collect();
    let items = words.split(|&word| word == ",").filter(|item| !item.is_empty());
    items.map(|item| item.iter().copied().take_while(|&word| word != "as").collect()).collect()
}

/// Whether a condition is `_is_cuda` or `is_cuda()`, alone or among alternatives.
fn holds_on_cuda(condition: &[&str]) -> bool {
    condition
        .split(|&word| word == "or")
        .next()
        .is_some_and(|first| matches!(first, ["_is_cuda"] | ["is_cuda", "(", ")"]))
}

/// `a` and `b`, if the whole condition is `is_a_available() and is_b_available()`.
fn availability_tests<'a>(condition: &[&'a str]) -> Option<Vec<&'a str>> {
    let name = |test: &[&'a str]| match test {
        [function, "(", ")"] => function.strip_prefix("is_")?.strip_suffix("_available"),
        _ => None,
    };
    condition.split(|&word| word == "and").map(name).collect()
}

fn opens_definition(statement: &[u8]) -> bool {
    [b"def ".as_slice(), b"class ", b"async def "]
        .iter()
        .any(|keyword| statement.starts_with(keyword))
}

/// The logical lines that lie outside the bodies of functions and classes.
fn statements(source: &[u8]) -> impl Iterator<Item = Statement<'_>> {
    let mut at = if source.starts_with(b"\xEF\xBB\xBF") { 3 } else { 0 };
    let mut definition_indent = None;
    std::iter::from_fn(move || {
        while at < source.len() {
            // Within a definition it is enough to see that a line is indented further.
            let most = definition_indent.map_or(usize::MAX, |indent: usize| indent + 1);
            let indent = source[at..]
                .iter()
                .take(most)
                .take_while(|byte| matches!(byte, b' ' | b'\t' | 0x0c))
                .count();
            let start = at + indent;
            if indent == most || matches!(source.get(start), None | Some(b'\n' | b'\r' | b'#')) {
                at = physical_end(source, start) + 1;
                continue;
            }
            let end = logical_end(source, start);
            let text = &source[start..end];
            at = end + 1;
            definition_indent = opens_definition(text).then_some(indent);
            return Some(Statement { text, offset: start, indent });
        }
        None
    })
}

fn line_end(source: &[u8], from: usize) -> usize {
    memchr(b'\n', &source[from..]).map_or(source.len(), |distance| from + distance)
}

/// The first line end that is outside every string and has no backslash before it.
fn physical_end(source: &[u8], mut at: usize) -> usize {
    loop {
        let Some(distance) = memchr3(b'\n', b'"', b'\'', &source[at..]) else {
            return source.len();
        };
        let found = at + distance;
        let before = &source[at..found];
        if source[found] == b'\n' {
            if !before.ends_with(b"\\") || memchr(b'#', before).is_some() {
                return found;
            }
            at = found + 1;
        } else if memchr(b'#', before).is_some() {
            return line_end(source, found);
        } else {
            at = string_end(source, found);
        }
    }
}

/// As `physical_end`, and outside every bracket too.
fn logical_end(source: &[u8], mut at: usize) -> usize {
    let mut depth = 0usize;
    while let Some(&byte) = source.get(at) {
        at = match byte {
            b'"' | b'\'' => string_end(source, at),
            b'#' => line_end(source, at),
            b'\\' if source[at..].starts_with(b"\\\r\n") => at + 3,
            b'\\' => at + 2,
            b'\n' if depth == 0 => return at,
            _ => {
                match byte {
                    b'(' | b'[' | b'{' => depth += 1,
                    b')' | b']' | b'}' => depth = depth.saturating_sub(1),
                    _ => {}
                }
                at + 1
            }
        };
    }
    source.len()
}

/// The offset just past the string whose opening quote is at `start`.
fn string_end(source: &[u8], start: usize) -> usize {
    let quote = source[start];
    let triple = source[start..].starts_with(&[quote; 3]);
    let mut at = start + if triple { 3 } else { 1 };
    while let Some(rest) = source.get(at..) {
        let next =
            if triple { memchr2(quote, b'\\', rest) } else { memchr3(quote, b'\\', b'\n', rest) };
        let Some(distance) = next else { break };
        at += distance;
        match source[at] {
            b'\\' if source[at..].starts_with(b"\\\r\n") => at += 3,
            b'\\' => at += 2,
            b'\n' => return at,
            _ if !triple => return at + 1,
            _ if source[at..].starts_with(&[quote; 3]) => return at + 3,
            _ => at += 1,
        }
    }
    source.len()
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

/// Words and single marks. A string is one `"`; comments and spacing are left out.
fn tokens(source: &[u8]) -> impl Iterator<Item = &str> {
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            let start = at;
            match *source.get(start)? {
                b'#' => at = line_end(source, start),
                b'"' | b'\'' => {
                    at = string_end(source, start);
                    return Some("\"");
                }
                byte if byte.is_ascii_whitespace() || byte == b'\\' => at += 1,
                _ => {
                    at += source[start..].iter().take_while(|&&byte| is_word(byte)).count().max(1);
                    return Some(str::from_utf8(&source[start..at]).unwrap_or("?"));
                }
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = r#""""Docs.
import in_docstring
"""
import a.b as c, d  # import in_comment
from .. import (e as f,  # it's
    g,
)
from .h \
    import *
def function(x=")",
    ):
    import in_function  # don't """
    text = '"""' + """
import in_string \"""
"""
    return x + \
1
try:
    import tried
except ImportError:
    import fallback
if _is_cuda or _is_hip:
    from on_cuda import i
    if other:
        import nested
else:
    import otherwise
if _is_cuda and fast: import inline
class Last: pass
import z; import after_semicolon"#;

    fn summary(source: &str) -> Vec<String> {
        let imports = outline(source.as_bytes()).imports;
        imports
            .iter()
            .map(|import| format!("{} {:?} {:?}", import.module, import.names, import.guard))
            .collect()
    }

    #[test]
    fn finds_module_level_imports_and_their_guards() {
        let expected = [
            "a.b [] Always",
            "d [] Always",
            r#".. ["e", "g"] Always"#,
            r#".h ["*"] Always"#,
            "tried [] Tried",
            "fallback [] Conditional",
            r#"on_cuda ["i"] OnCuda"#,
            "nested [] Conditional",
            "otherwise [] Conditional",
            "z [] Always",
        ];
        assert_eq!(summary(SAMPLE), expected);
        assert_eq!(summary(&format!("\u{feff}{SAMPLE}")), expected);
        let windows = SAMPLE.replace('\n', "\r\n");
        assert_eq!(summary(&windows), expected);
    }

    #[test]
    fn identifiers_leave_out_bodies_strings_and_parameters() {
        let found: Vec<_> = identifiers(SAMPLE.as_bytes()).collect();
        assert!(["function", "Last", "f", "tried"].iter().all(|name| found.contains(name)));
        assert!(
            !["x", "text", "on_cuda", "in_docstring", "in_comment"]
                .iter()
                .any(|name| found.contains(name))
        );
    }

    #[test]
    fn tests_of_availability_add_up() {
        let source =
            b"if is_a_available() and is_b_available():\n  if is_c_available():\n    import x\n\
            else:\n  import y\nif not is_a_available():\n  import z\n";
        let found = outline(source).imports;
        let found: Vec<_> = found.iter().map(|i| (i.guard, i.if_available.concat())).collect();
        let otherwise = (Guard::Conditional, String::new());
        assert_eq!(found, [(Guard::Always, "abc".into()), otherwise.clone(), otherwise]);
    }

    #[test]
    fn only_an_unguarded_raise_counts() {
        assert_eq!(outline(b"if is_x_available():\n    raise A\n").raises, None);
        assert_eq!(outline(b"if x:\n    raise A\n").raises, None);
        let source = b"x = 1\nraise ImportError('moved')\n";
        assert_eq!(
            line_at(source, outline(source).raises.unwrap()),
            (2, "raise ImportError('moved')".into())
        );
    }

    #[test]
    fn splits_arguments_at_the_top_level() {
        let items = bracketed(b"(a, b: Dict[int, str] = {},  # c, d\n **e) + f");
        assert_eq!(
            items.iter().map(|item| item.concat()).collect::<Vec<_>>(),
            ["a", "b:Dict[int,str]={}", "**e"]
        );
    }

    #[test]
    fn any_bytes_can_be_read() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..3000 {
            let mut bytes = SAMPLE.as_bytes()[..rng.usize(1..SAMPLE.len())].to_vec();
            for _ in 0..rng.usize(..6) {
                let at = rng.usize(..bytes.len());
                bytes[at] = *rng.choice(b"\"'\\\n(#) \xff").unwrap();
            }
            assert!(outline(&bytes).imports.iter().all(|import| import.offset < bytes.len()));
            assert!(identifiers(&bytes).count() + bracketed(&bytes).len() <= 2 * bytes.len());
        }
    }
}
