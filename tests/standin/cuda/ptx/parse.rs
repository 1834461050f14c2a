//! Reads a module's text, laid out as compilers write it: no statement spans two lines.

use super::decode::Decoder;
use super::program::Kernel;

const MOST_THREADS: usize = 1024;

/// A line's number and its text, without comment or indentation.
type Line<'a> = (usize, &'a str);

/// The value of a module-wide directive such as `.target`.
pub fn directive<'a>(ptx: &'a str, name: &str) -> Option<&'a str> {
    let rest = ptx.lines().find_map(|line| line.strip_prefix(name))?;
    rest.trim_start().split([',', ' ']).next()
}

pub fn parse(ptx: &str) -> Result<Vec<Kernel>, String> {
    let uncommented = ptx.lines().map(|line| line.split("//").next().unwrap_or(line).trim());
    let mut lines = (1..).zip(uncommented);
    let mut dynamic_shared = Vec::new();
    let mut kernels = Vec::new();
    // Variables and functions outside the entry points are skipped: code that uses one is refused.
    while let Some((_, line)) = lines.next() {
        if line.starts_with(".extern .shared") {
            dynamic_shared.extend(Variable::parse(line).map(|variable| variable.name));
        } else if let Some(name) = line.strip_prefix(".visible .entry ") {
            let name = name.trim_end_matches('(');
            kernels.push(parse_kernel(name, &mut lines, &dynamic_shared)?);
        }
    }
    Ok(kernels)
}

fn parse_kernel<'a>(
    name: &str,
    lines: &mut impl Iterator<Item = Line<'a>>,
    dynamic_shared: &[&'a str],
) -> Result<Kernel, String> {
    let refusal = |(number, text): Line| {
        format!("unknown instruction or directive `{text}` (PTX line {number})")
    };
    let mut decoder = Decoder::default();
    let mut parameters = Vec::new();
    let mut most_threads = MOST_THREADS;
    let (mut parameter_bytes, mut shared_bytes) = (0, 0);
    let mut statements = Vec::new();

    for line @ (_, text) in statements_of(lines) {
        let variable = || Variable::parse(text).ok_or_else(|| refusal(line));
        let (keyword, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        match keyword {
            ")" | ".loc" | ".pragma" | ".minnctapersm" => {}
            ".maxntid" | ".reqntid" => {
                let sizes = rest.split(',').map(|size| size.trim().parse::<usize>().ok());
                most_threads = sizes.product::<Option<_>>().ok_or_else(|| refusal(line))?;
            }
            ".param" => {
                let start = variable()?.place(&mut parameter_bytes, &mut decoder);
                parameters.push(start..parameter_bytes);
            }
            ".shared" => _ = variable()?.place(&mut shared_bytes, &mut decoder),
            ".reg" => {
                let names = rest.split([' ', '\t', ',']).filter(|word| !word.starts_with('.'));
                names.for_each(|name| decoder.declare_registers(name));
            }
            _ => match text.strip_suffix(':') {
                Some(label) => decoder.define_label(label, statements.len()),
                None => statements.push(line),
            },
        }
    }
    for name in dynamic_shared {
        shared_bytes = shared_bytes.next_multiple_of(16);
        decoder.define_symbol(name, shared_bytes);
    }

    // A kernel may run off its end.
    statements.push((0, "ret"));
    let decode = |line @ (number, text)| decoder.decode(number, text).ok_or_else(|| refusal(line));
    let code = statements.into_iter().map(decode).collect::<Result<_, _>>()?;
    let (registers, presets) = decoder.finish();
    Ok(Kernel {
        name: name.to_owned(),
        parameters,
        shared_bytes,
        most_threads,
        registers,
        presets,
        code,
    })
}

/// The statements up to the brace that ends a kernel, without the braces of scopes.
fn statements_of<'a>(lines: &mut impl Iterator<Item = Line<'a>>) -> Vec<Line<'a>> {
    let mut statements = Vec::new();
    let mut depth = 0;
    for (number, line) in lines {
        for statement in line.split(';') {
            let text = statement.trim_start_matches(['{', '}', ' ', '\t']).trim_end();
            if !text.is_empty() {
                statements.push((number, text));
            }
        }
        depth += line.matches('{').count();
        depth = depth.saturating_sub(line.matches('}').count());
        if depth == 0 && line.ends_with('}') {
            break;
        }
    }
    statements
}

/// A declaration such as `.shared .align 16 .b8 tile[8192]`.
struct Variable<'a> {
    name: &'a str,
    bytes: usize,
    alignment: usize,
}

impl<'a> Variable<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let words: Vec<_> = text.trim_end_matches([',', ';']).split_whitespace().collect();
        let size = words
            .iter()
            .find_map(|word| word.strip_prefix('.')?.get(1..)?.parse::<usize>().ok())?
            / 8;
        let (name, count) = match words.last()?.split_once('[') {
            Some((name, "]")) => (name, 0),
            Some((name, count)) => (name, count.strip_suffix(']')?.parse().ok()?),
            None => (*words.last()?, 1),
        };
        // After `.ptr`, an alignment is that of the target.
        let own = words.split(|word| *word == ".ptr").next()?;
        let alignment = match own.iter().position(|word| *word == ".align") {
            Some(index) => own.get(index + 1)?.parse().ok()?,
            None => size,
        };
        Some(Self { name, bytes: size * count, alignment })
    }

    /// Puts the variable after those that end at `end`, and returns where it starts.
    fn place(self, end: &mut usize, decoder: &mut Decoder<'a>) -> usize {
        let start = end.next_multiple_of(self.alignment);
        decoder.define_symbol(self.name, start);
        *end = start + self.bytes;
        start
    }
}
