//! Faults planted in the kernels' source, each of which must be caught.

use std::fs;
use std::process::Command;

use super::rig::{Rig, verdicts};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_missing_barrier_is_caught,
        a_missing_wait_for_a_copy_is_caught,
        an_overrun_is_caught,
        swapped_fragments_are_caught_and_the_layer_is_named,
        a_fault_that_only_odd_shapes_show_is_caught,
        an_unknown_instruction_is_refused,
    ]
}

/// Runs on an SM89 whose artifact was compiled with `right` replaced by `wrong` in one file.
fn run_with(file: &str, right: &str, wrong: &str) -> Result<Ran, Skip> {
    let rig = Rig::with_artifact("89", "sm89")?;
    let source = rig.sandbox.path("source");
    stdout_of(Command::new("cp").arg("-r").arg(repository("kernels/cuda")).arg(&source));
    let text = fs::read_to_string(source.join(file)).unwrap();
    assert_eq!(text.matches(right).count(), 1, "`{right}` in {file}");
    fs::write(source.join(file), text.replace(right, wrong)).unwrap();

    let mut nvcc = Command::new(cuda_tool("nvcc")?);
    stdout_of(
        nvcc.args(["-std=c++17", "-arch=sm_89", "-cubin", "--keep", "kt.cu"]).current_dir(&source),
    );

    for (part, made) in [("file", "kt.cubin"), ("ptx", "kt.ptx")] {
        rig.replace(part, &fs::read(source.join(made)).unwrap());
    }
    Ok(rig.kt("run --backend cuda,hybrid").finish().exits(1))
}

fn a_missing_barrier_is_caught() -> Done {
    let ran = run_with("attention_decode.cuh", "__syncthreads();", "")?;
    assert_eq!(ran.ids("error"), ["cuda.launch-failed"]);
    assert_eq!(verdicts(&ran), ["cuda: failed", "hybrid: not run"]);
    ran.says("shared-memory race").says("ld.shared").says("kt_attention_decode_64");
    Ok(())
}

fn a_missing_wait_for_a_copy_is_caught() -> Done {
    let ran = run_with("moe_prefill.cuh", "finish_copies();", "__syncthreads();")?;
    assert_eq!(ran.ids("error"), ["cuda.launch-failed"]);
    ran.says("before its copy has been waited for").says("kt_moe_prefill_gate_up_bf16");
    Ok(())
}

fn an_overrun_is_caught() -> Done {
    let ran = run_with("moe.cuh", "column >= c.width", "column > c.width")?;
    assert_eq!(ran.ids("error"), ["cuda.launch-failed"]);
    ran.says("CUDA_ERROR_ILLEGAL_ADDRESS").says("out-of-bounds").says("kt_moe_combine");
    Ok(())
}

fn swapped_fragments_are_caught_and_the_layer_is_named() -> Done {
    let ran = run_with("ptx.cuh", r#""r"(a[1]), "r"(a[2])"#, r#""r"(a[2]), "r"(a[1])"#)?;
    assert_eq!(ran.ids("error"), ["smoke.wrong-output"]);
    ran.says("layer 0 attention");
    Ok(())
}

fn a_fault_that_only_odd_shapes_show_is_caught() -> Done {
    let ran = run_with("moe.cuh", "divide_up(p.width, SCALE_BLOCK)", "(p.width / SCALE_BLOCK)")?;
    assert_eq!(ran.ids("error"), ["smoke.wrong-output"]);
    assert_eq!(verdicts(&ran), ["cuda: wrong", "hybrid: not run"]);
    ran.says("kt_moe_decode_*_fp8: error");
    Ok(())
}

fn an_unknown_instruction_is_refused() -> Done {
    let ran = run_with("ptx.cuh", "ex2.approx.ftz.f32", "tanh.approx.f32")?;
    assert_eq!(ran.ids("error"), ["cuda.load-refused"]);
    ran.says("unknown instruction or directive `tanh.approx.f32");
    Ok(())
}
