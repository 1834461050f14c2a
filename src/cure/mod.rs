use crate::report::Verdict;
use crate::survey::Snapshot;

/// Cures what it can of `verdict`, and returns the doctor's last word. `examine` runs the doctor.
pub fn apply(
    _snapshot: &Snapshot,
    verdict: Verdict,
    _yes: bool,
    _examine: &mut dyn FnMut() -> anyhow::Result<Verdict>,
) -> anyhow::Result<Verdict> {
    Ok(verdict)
}
