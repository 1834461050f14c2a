//! The core metadata of an installed Python distribution (METADATA or PKG-INFO).

use std::io::BufRead;

#[derive(Debug, Default, PartialEq)]
pub struct Metadata {
    pub name: String,
    pub version: String,
    pub requires_python: Option<String>,
    pub requires: Vec<String>,
}

/// Reads the header, and stops before the description.
pub fn metadata(reader: impl BufRead) -> Metadata {
    let mut metadata = Metadata::default();
    for line in reader.split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        if matches!(&*line, "" | "\r") {
            break;
        }
        let Some((key, value)) = line.split_once(':') else { continue };
        let value = value.trim();
        match key.to_ascii_lowercase().as_str() {
            "name" => metadata.name = normalise(value),
            "version" => metadata.version = value.into(),
            "requires-python" => metadata.requires_python = Some(value.into()),
            "requires-dist" => metadata.requires.push(value.into()),
            _ => {}
        }
    }
    metadata
}

/// A distribution's name as PEP 503 compares it: `sgl_kernel` is `sgl-kernel`.
pub fn normalise(name: &str) -> String {
    let parts: Vec<_> = name.split(['-', '_', '.']).filter(|part| !part.is_empty()).collect();
    parts.join("-").to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_licence_nor_the_description_is_taken_for_a_field() {
        let text = "Name: Sgl_Kernel\r\nLicense: x\r\n        \r\n        Version: 2\r\n\
                    Version: 0.3.21\r\nRequires-Dist: torch\r\n\r\nVersion: 9\r\n";
        let read = metadata(text.as_bytes());
        assert_eq!((&*read.name, &*read.version), ("sgl-kernel", "0.3.21"));
        assert_eq!(read.requires, ["torch"]);
    }
}
