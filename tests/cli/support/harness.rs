use std::process::ExitCode;

use libtest_mimic::{Arguments, Completion, Trial};

pub type Test = Trial;

/// A missing prerequisite, with the reason.
pub struct Skip(pub String);

pub type Done = Result<(), Skip>;

/// Lists functions that return `Done`. One that is left out is dead code, which CI denies.
macro_rules! tests {
    ($($function:ident),* $(,)?) => {
        vec![$($crate::support::test(concat!(module_path!(), "::", stringify!($function)), $function)),*]
    };
}

pub fn test(name: &str, body: impl FnOnce() -> Done + Send + 'static) -> Test {
    Trial::ignorable_test(name.trim_start_matches("cli::"), move || match body() {
        Ok(()) => Ok(Completion::Completed),
        Err(Skip(reason)) if std::env::var("CI").is_ok_and(|ci| ci == "true") => Err(reason.into()),
        Err(Skip(reason)) => Ok(Completion::ignored_with(reason)),
    })
}

pub fn run_all(groups: impl IntoIterator<Item = Vec<Test>>) -> ExitCode {
    libtest_mimic::run(&Arguments::from_args(), groups.into_iter().flatten().collect()).exit_code()
}
