//! The kernels' source, for `kt build`.

macro_rules! embed {
    ($name:literal) => {
        ($name, include_str!(concat!("../../kernels/cuda/", $name)))
    };
}

const UNIT: (&str, &str) = embed!("kt.cu");
const HEADERS: [(&str, &str); 9] = [
    embed!("ptx.cuh"),
    embed!("numbers.cuh"),
    embed!("tile.cuh"),
    embed!("moe.cuh"),
    embed!("moe_decode.cuh"),
    embed!("moe_prefill.cuh"),
    embed!("attention.cuh"),
    embed!("attention_decode.cuh"),
    embed!("attention_prefill.cuh"),
];

/// One translation unit that includes nothing. The compiler's messages still name the real files.
pub fn source() -> String {
    let mut text = String::new();
    expand(UNIT, &mut Vec::new(), &mut text);
    text
}

/// The flags that NVRTC and nvcc both need, besides the architecture.
pub fn options() -> &'static [&'static str] {
    &["--std=c++17"]
}

fn expand((name, file): (&'static str, &str), seen: &mut Vec<&'static str>, text: &mut String) {
    if seen.contains(&name) {
        return;
    }
    seen.push(name);
    *text += &format!("#line 1 \"{name}\"\n");
    for (next, line) in (2..).zip(file.lines()) {
        let included = line.strip_prefix("#include ").map(|quoted| quoted.trim_matches('"'));
        if let Some(&header) = HEADERS.iter().find(|(name, _)| Some(*name) == included) {
            expand(header, seen, text);
            *text += &format!("#line {next} \"{name}\"");
        } else if line != "#pragma once" {
            *text += line;
        }
        text.push('\n');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_header_is_expanded_once() {
        let source = source();
        assert!(!source.contains("#include") && !source.contains("#pragma once"));
        for (name, _) in HEADERS {
            assert_eq!(source.matches(&format!("#line 1 \"{name}\"")).count(), 1, "{name}");
        }
    }
}
