//! What the user's torch and sgl_kernel did on each GPU, or what was left out for want of one.

use super::Interpreter;
use super::probe::{Halt, Operation, Probed};
use crate::report::{Finding, Report, Severity, judged};
use crate::request::Requirement;
use crate::smoke::compare::figure;
use crate::smoke::pages::{LEFT_OUT, UNAVAILABLE, WRONG_OUTPUT};

/// The operations work in half precision.
const TOLERANCE: f64 = 0.01;

pub fn judge(python: Interpreter, probed: &Probed, report: &mut Report) {
    let names = match &probed.gpus {
        Err(Halt::Failed(failure)) => {
            return report.add(
                failure.finding(Severity::Error, "torch", "torch").fix(python.see_the_doctor()),
            );
        }
        Ok(names) if !names.is_empty() => names,
        _ => return report.add(no_gpu(python)),
    };
    for operation in &probed.operations {
        let who =
            format!("{} on cuda:{} ({})", operation.library, operation.gpu, names[operation.gpu]);
        let finding =
            fault(operation, &who, python).map(|finding| finding.fix(python.see_the_doctor()));
        let error = operation.error.as_ref().map_or(String::new(), |&error| figure(error));
        report.record(&WRONG_OUTPUT, judged(finding, format!("{who}: error {error}")));
    }
}

fn fault(operation: &Operation, who: &str, python: Interpreter) -> Option<Finding> {
    let library = &operation.library;
    // kt-kernel is of use without sglang, and sgl_kernel comes only with that.
    let has = |name| python.python.distribution(name).is_some();
    let is_needed =
        library == "torch" || ["sglang", "sglang-kt", "sgl-kernel"].into_iter().any(has);
    Some(match &operation.error {
        Ok(error) if *error <= TOLERANCE => return None,
        Ok(error) => {
            let message =
                format!("{who} computes wrongly: error {} (tolerance {TOLERANCE})", figure(*error));
            WRONG_OUTPUT.error(library, message)
        }
        Err(Halt::Failed(failure)) if is_needed => failure.finding(Severity::Error, library, who),
        Err(Halt::NotOffered(reason)) if is_needed => {
            UNAVAILABLE.error(library, format!("{who} failed: {reason:.300}"))
        }
        Err(Halt::Unrecognised(reason)) => {
            LEFT_OUT.note(library, format!("{who} was not run: {reason}"))
        }
        Err(_) => LEFT_OUT.note(library, format!("{who} was not run: sglang is not installed")),
    })
}

fn no_gpu(python: Interpreter) -> Finding {
    let left_out = "kt_kernel ran without pinned memory or a CUDA stream, and torch's and sgl_kernel's GPU code did not run";
    if python.snapshot.visible_gpus().is_empty() {
        return LEFT_OUT.note("torch", format!("with no GPU, {left_out}")).caused_by("gpu.none");
    }
    let severity = Severity::error_if(python.snapshot.intent.requires(Requirement::Gpu));
    LEFT_OUT
        .finding(severity, "torch", format!("torch cannot use this machine's GPU, so {left_out}"))
        .fix(python.see_the_doctor())
        .caused_by("packages.cpu-torch")
        .caused_by("gpu.driver-too-old")
}
