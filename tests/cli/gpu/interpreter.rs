//! Each of the interpreter's checks, on the few instructions that break it and the same made right.

use super::rig::Rig;
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![each_check_stops_the_wrong_code_and_not_the_right]
}

/// What must be said, wrong code, and its correction. `%own` is the thread's word of `tile`,
/// `%next` its neighbour's, and `%first` is true in the first thread and `%low` in the first warp.
const CASES: [(&str, &str, &str); 8] = [
    ("misaligned", "st.shared.u32 [%own+2], 0;", "st.shared.u16 [%own+2], 0;"),
    ("of shared memory", "st.shared.u32 [%own+516], 0;", "st.shared.u32 [%own+512], 0;"),
    (
        "before any thread has written",
        "ld.shared.u32 %word, [%own];",
        "st.shared.u32 [%own], 0; ld.shared.u32 %word, [%own];",
    ),
    ("written twice", "st.shared.u32 [tile], %thread;", "@%first st.shared.u32 [tile], %thread;"),
    (
        "since another thread wrote",
        "st.shared.u32 [%own], 0; ld.shared.u32 %word, [%next];",
        "st.shared.u32 [%own], 0; bar.sync 0; ld.shared.u32 %word, [%next];",
    ),
    (
        "since another thread read",
        "st.shared.u32 [%own], 0; bar.sync 0; ld.shared.u32 %word, [%next];
         st.shared.u32 [%own], 1;",
        "st.shared.u32 [%own], 0; bar.sync 0; ld.shared.u32 %word, [%next];
         bar.sync 0; st.shared.u32 [%own], 1;",
    ),
    (
        "divergent warp",
        "@%first shfl.sync.bfly.b32 %word, %thread, 1, 31, -1;",
        "@%low shfl.sync.bfly.b32 %word, %thread, 1, 31, -1;",
    ),
    ("divergent barrier", "@%low bar.sync 0;\n@!%low bar.sync 0;", "bar.sync 0;\nbar.sync 0;"),
];

/// A module with only the first kernel that `kt run` launches when it finds no others.
fn module(body: &str) -> String {
    format!(
        ".version 8.0\n.target sm_89\n.address_size 64
        .visible .entry kt_attention_decode_64(
            .param .align 8 .b8 arguments[72]
        )
        {{
            .reg .b32 %thread, %own, %next, %word;
            .reg .pred %first, %low;
            .shared .align 16 .b8 tile[1024];
            mov.u32 %thread, %tid.x;
            setp.eq.u32 %first, %thread, 0;
            setp.lt.u32 %low, %thread, 32;
            mad.lo.u32 %own, %thread, 4, tile;
            xor.b32 %next, %own, 4;
            {body}
        }}"
    )
}

fn each_check_stops_the_wrong_code_and_not_the_right() -> Done {
    // No sm89 cubin runs on SM120, so it gets the PTX.
    let rig = Rig::with_artifact("120", "sm89")?;
    let run = |body| {
        rig.replace("ptx", module(body).as_bytes());
        rig.kt("run --backend cuda").finish().exits(1)
    };
    for (message, wrong, right) in CASES {
        run(wrong).says(message);
        // It got as far as looking for the next kernel.
        run(right).says("CUDA_ERROR_NOT_FOUND");
    }
    Ok(())
}
