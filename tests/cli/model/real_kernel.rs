//! The doctor's verdict on each method and format, against really loading it in kt_kernel.

use serde::Deserialize;

use super::machine::workload_ids;
use crate::support::*;

/// A line of really_load.py's output.
#[derive(Debug, Deserialize)]
struct Attempt {
    folder: String,
    method: String,
    pools: u32,
    works: bool,
    outcome: String,
}

pub fn tests() -> Vec<Test> {
    tests![agrees_with_the_kernels_that_this_cpu_picks, agrees_with_the_plain_avx2_kernels]
}

fn agrees_with_the_kernels_that_this_cpu_picks() -> Done {
    agrees("--every-method", &[])
}

fn agrees_with_the_plain_avx2_kernels() -> Done {
    let variables = ["KT_KERNEL_CPU_VARIANT", "KT_RAWINT4_BACKEND", "KT_GPTQ_INT4_BACKEND"];
    agrees("--own-method", &variables.map(|name| (name, "avx2")))
}

fn agrees(which: &str, variables: &[(&str, &str)]) -> Done {
    let (sandbox, env) = (Sandbox::new(), real_env("healthy")?);
    let mut load = sandbox.command(env.join("bin/python"));
    load.arg("-B")
        .arg(repository("tests/cli/model/really_load.py"))
        .arg(which)
        .envs(variables.iter().copied());
    let attempts: Vec<Attempt> =
        stdout_of(&mut load).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    sandbox
        .kt("doctor --save here.json --python")
        .arg(env)
        .envs(variables.iter().copied())
        .finish();

    let disagrees = |attempt: &Attempt| {
        let Attempt { folder, method, pools, works, outcome } = attempt;
        let flags = format!(
            "--model {folder} --kt-weight-path {folder} --kt-method {method} --kt-threadpool-count {pools}"
        );
        let ran = sandbox
            .kt(&format!("doctor --from here.json --format json -- sglang serve {flags}"))
            .finish();
        let errors: Vec<_> = workload_ids(&ran, "error")
            .into_iter()
            .filter(|id| id.starts_with("method."))
            .collect();
        (errors.is_empty() != *works)
            .then(|| format!("{flags}: {outcome}, and the doctor says {errors:?}"))
    };
    let disagreements: Vec<_> = attempts.iter().filter_map(disagrees).collect();
    assert!(disagreements.is_empty(), "{disagreements:#?}");
    let working = attempts.iter().filter(|attempt| attempt.works).count();
    assert!(
        working >= 15 && attempts.len() - working >= 15,
        "{working} of {} work",
        attempts.len()
    );
    Ok(())
}
