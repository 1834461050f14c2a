//! The plain YAML that servers' settings are written in: scalars and lists, under sections.

/// Each key with its values. A key under a section is `section.key`.
pub fn entries(yaml: &str) -> Vec<(String, Vec<String>)> {
    let scalar = |text: &str| text.trim().trim_matches(['"', '\'']).to_owned();
    let mut entries: Vec<(String, Vec<String>)> = Vec::new();
    let mut section = "";
    for line in yaml.lines().filter(|line| !line.trim_start().starts_with('#')) {
        let line = line.split(" #").next().unwrap_or(line);
        if let Some(item) = line.trim_start().strip_prefix("- ") {
            if let Some((_, values)) = entries.last_mut() {
                values.push(scalar(item));
            }
        } else if let Some((key, value)) = line.split_once(':') {
            let key = if key.starts_with(' ') {
                format!("{section:.100}.{}", key.trim())
            } else {
                section = key.trim();
                section.to_owned()
            };
            let values = match value.trim().strip_prefix('[') {
                Some(list) => list.trim_end_matches(']').split(',').map(scalar).collect(),
                None => Vec::from_iter(Some(scalar(value)).filter(|value| !value.is_empty())),
            };
            entries.push((key, values));
        }
    }
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_scalars_lists_and_sections() {
        let yaml =
            "# a: b\r\nmodel: '/a b'  # why\r\nnodes: [0, 1]\nmore:\n  - 2\nkvc2:\n  path: /x\n";
        let found: Vec<_> = entries(yaml)
            .iter()
            .map(|(key, values)| format!("{key}={}", values.join(",")))
            .collect();
        assert_eq!(found, ["model=/a b", "nodes=0,1", "more=2", "kvc2=", "kvc2.path=/x"]);
    }
}
