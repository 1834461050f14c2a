//! Whether the installed packages are whole, and whether their Python source fits together.

pub mod case;
mod companions;
mod files;
mod modules;
mod overlap;
mod payload;
mod shadow;

pub use files::MISSING_FILES;
pub use modules::wrong_python;

use super::Group;
use crate::report::Finding;
use case::{Case, Prediction};

pub const GROUP: Group = Group {
    checks: &[
        shadow::SHADOWED,
        overlap::OVERWRITTEN,
        files::MISSING_FILES,
        files::TRUNCATED_FILES,
        files::CHANGED_FILES,
        payload::INCOMPLETE,
        payload::CORRUPT,
        payload::NO_ROOM,
        companions::REFUSED_VERSION,
        companions::DATACLASS_CLASH,
        companions::WRAPPER_MISMATCH,
        modules::MISSING_MODULE,
        modules::MISSING_NAME,
        modules::UNUSABLE_MODULE,
    ],
    describe: |_, _| {},
};

/// The import failures that the Python source and the payload foretell.
pub fn predictions(case: &Case) -> Vec<Prediction> {
    let lists =
        [payload::predictions(case), companions::predictions(case), modules::predictions(case)];
    lists.into_iter().flatten().collect()
}

/// The faults of the installed files, which the predictions fold under.
pub fn root_causes(case: &Case) -> Vec<Finding> {
    overlap::findings(case).into_iter().chain(files::findings(case)).collect()
}
