//! A distribution's RECORD file: one CSV line of path, hash and size for each installed file.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry<'a> {
    /// Relative to the folder that holds the `.dist-info`.
    pub path: Cow<'a, str>,
    /// `sha256=` and the digest in base64; empty for bytecode and for RECORD itself.
    pub hash: &'a str,
    pub size: Option<u64>,
}

impl Entry<'_> {
    pub fn sha256(&self) -> Option<[u8; 32]> {
        let encoded = self.hash.strip_prefix("sha256=")?.trim_end_matches('=');
        URL_SAFE_NO_PAD.decode(encoded).ok()?.try_into().ok()
    }
}

/// The entries of `text`, borrowed from it, since an environment has tens of thousands. Lines that
/// are not entries are left out.
pub fn entries(text: &str) -> impl Iterator<Item = Entry<'_>> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', text.as_bytes()).chain([text.len()]).filter_map(move |end| {
        let line = &text[start..end];
        start = end + 1;
        entry(line.strip_suffix('\r').unwrap_or(line))
    })
}

fn entry(line: &str) -> Option<Entry<'_>> {
    // Only the path can hold a comma, so the fields are taken from the right.
    let mut commas = memchr::memrchr_iter(b',', line.as_bytes());
    let (before_size, before_hash) = (commas.next()?, commas.next()?);
    let path = &line[..before_hash];
    let path = match path.strip_prefix('"').and_then(|path| path.strip_suffix('"')) {
        Some(quoted) => Cow::Owned(quoted.replace("\"\"", "\"")),
        None => Cow::Borrowed(path),
    };
    let (hash, size) = (&line[before_hash + 1..before_size], &line[before_size + 1..]);
    (!path.is_empty()).then(|| Entry { path, hash, size: size.parse().ok() })
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::*;

    #[test]
    fn reads_hashes_sizes_and_quoted_paths() {
        let text = "a/__init__.py,sha256=47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU,0\r\n\
                    \"a/E=8,\"\"N\"\"=1.json\",sha256=x,12\n\nnot an entry\na-1.dist-info/RECORD,,";
        let found: Vec<_> = entries(text).collect();
        let summary: Vec<_> = found.iter().map(|entry| (entry.path.as_ref(), entry.size)).collect();
        assert_eq!(
            summary,
            [
                ("a/__init__.py", Some(0)),
                ("a/E=8,\"N\"=1.json", Some(12)),
                ("a-1.dist-info/RECORD", None)
            ]
        );
        assert_eq!(found[0].sha256(), Some(Sha256::digest([]).into()));
        assert_eq!(found[1].sha256(), None);
    }

    #[test]
    fn agrees_with_a_csv_writer_on_any_path() {
        let mut rng = fastrand::Rng::with_seed(9);
        let alphabet = ['a', '/', ',', '"', ' ', '模', '='];
        for _ in 0..500 {
            let path: String =
                (0..rng.usize(1..9)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect();
            let mut writer = csv::Writer::from_writer(Vec::new());
            writer.write_record([path.as_str(), "sha256=x", "7"]).unwrap();
            let text = String::from_utf8(writer.into_inner().unwrap()).unwrap();
            let expected = Entry { path: path.into(), hash: "sha256=x", size: Some(7) };
            assert_eq!(entries(&text).collect::<Vec<_>>(), [expected]);
        }
    }
}
