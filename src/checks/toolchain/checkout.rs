//! The checkout of `--source`.

use super::for_build;
use crate::checks::{Check, Context};
use crate::report::{Area, Fix, Outcome, Page, Severity, Skipped, found, not_applicable, pass};
use crate::survey::Fact;
use crate::survey::toolchain::Checkout;
use crate::words::list;

const UPSTREAM: &str = "https://github.com/kvcache-ai/ktransformers.git";

pub const NOT_A_CHECKOUT: Check = Check {
    page: Page {
        id: "toolchain.not-a-checkout",
        area: Area::Toolchain,
        summary: "--source does not name a KTransformers checkout",
        explanation: "`--source` takes the repository's root or its `kt-kernel` folder. Checkouts \
            from before kt-kernel (0.3 and earlier) are recognised too.",
    },
    run: not_a_checkout,
};

fn not_a_checkout(cx: &Context) -> Outcome {
    if let Fact::Failed(cause) = &for_build(cx)?.checkout {
        let fix = Fix::new("name the folder that `git clone` made");
        return found(NOT_A_CHECKOUT.page.error("--source", format!("--source {cause}")).fix(fix));
    }
    pass(checkout(cx)?.root.to_string())
}

fn checkout<'a>(cx: &Context<'a>) -> Result<&'a Checkout, Skipped> {
    match &for_build(cx)?.checkout {
        Fact::Present(checkout) => Ok(checkout),
        Fact::Failed(_) => Err(Skipped::Blocked(NOT_A_CHECKOUT.page.id)),
        Fact::Absent | Fact::NotCollected => not_applicable("no --source was given"),
    }
}

pub const EMPTY_SUBMODULE: Check = Check {
    page: Page {
        id: "toolchain.empty-submodule",
        area: Area::Toolchain,
        summary: "A submodule of the checkout is empty",
        explanation: "A clone without `--recursive` leaves the submodules empty, and a \
            downloaded archive never has them. CMake then stops at \"does not contain a \
            CMakeLists.txt file\".\n\n\
            It is an error for those that the checkout's CMakeLists.txt compiles, and a note \
            for the rest, such as the fork of sglang, which can also come from a wheel.",
    },
    run: empty_submodule,
};

fn empty_submodule(cx: &Context) -> Outcome {
    let checkout = checkout(cx)?;
    let (severity, empty) = match (&checkout.empty_needed[..], &checkout.empty_others[..]) {
        ([], []) => return pass("every submodule has its files"),
        ([], others) => (Severity::Note, others),
        (needed, _) => (Severity::Error, needed),
    };
    let root = checkout.root.to_string();
    let fix = if checkout.has_git {
        let command = ["git", "-C", &root, "submodule", "update", "--init", "--recursive"];
        Fix::new("fetch them").command(command)
    } else {
        let summary = "this is no git clone, so it cannot fetch them: clone it, and build there";
        Fix::new(summary).command(["git", "clone", "--recursive", UPSTREAM, &format!("{root}-git")])
    };
    let message = format!("empty submodules: {}", list(empty));
    let finding = EMPTY_SUBMODULE.page.finding(severity, "submodules", message);
    found(finding.evidence(format!("in {root}")).fix(fix))
}
