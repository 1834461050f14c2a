use super::Finding;

/// What one check concluded. `?` leaves a check that cannot be judged.
pub type Outcome = Result<Judged, Skipped>;

#[derive(Debug)]
pub struct Judged {
    pub findings: Vec<Finding>,
    /// What was seen, shown by `-v` when nothing was found.
    pub evidence: String,
}

#[derive(Clone, Debug)]
pub enum Skipped {
    NotApplicable(String),
    /// Another finding, named by its id, stands in the way.
    Blocked(&'static str),
    /// It could not be told, and the user did not ask for it in particular.
    Unknown(String),
    /// It could not be told, and the user asked for it: exit status 3.
    Undecided(String),
}

pub fn pass(evidence: impl Into<String>) -> Outcome {
    judged([], evidence)
}

pub fn found(finding: Finding) -> Outcome {
    judged([finding], "")
}

/// These findings or, if there are none, a pass with this evidence.
pub fn judged(findings: impl IntoIterator<Item = Finding>, evidence: impl Into<String>) -> Outcome {
    Ok(Judged { findings: findings.into_iter().collect(), evidence: evidence.into() })
}

pub fn not_applicable<T>(reason: impl Into<String>) -> Result<T, Skipped> {
    Err(Skipped::NotApplicable(reason.into()))
}
