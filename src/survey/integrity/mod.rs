//! Whether the installed packages are whole: their files against their RECORDs.

mod damage;
mod digest;
mod overlap;
pub mod payload;
mod records;

pub use damage::{Damage, Files, survey as damage};
pub use overlap::{Overlap, Share, survey as overlaps};
pub use records::{InstalledFile, Record, Records, top_module};
