pub mod packages;

use super::Group;

pub const GROUP: Group = Group { checks: &[], describe: |_, _| {} };
