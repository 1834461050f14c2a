//! The user's folders that `kt` writes in, by the XDG Base Directory rules.

use std::path::PathBuf;

/// Not `kt`, which is upstream's name too.
const NAME: &str = "kt-preflight";

/// For what can be made again. `None` where there is no home.
pub fn cache() -> Option<PathBuf> {
    own("XDG_CACHE_HOME", ".cache")
}

/// For what cannot be made again.
pub fn state() -> Option<PathBuf> {
    own("XDG_STATE_HOME", ".local/state")
}

fn own(variable: &str, under_home: &str) -> Option<PathBuf> {
    let named = std::env::var_os(variable).map(PathBuf::from);
    let usual = std::env::home_dir().map(|home| home.join(under_home));
    Some([named, usual].into_iter().flatten().find(|base| base.is_absolute())?.join(NAME))
}
