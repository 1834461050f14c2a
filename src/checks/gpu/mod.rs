mod devices;
mod driver;

use super::{Context, Group};
use crate::report::{Area, Report, Skipped, not_applicable};
use crate::survey::gpu::{Device, Gpu};
use crate::words::list;

pub const GROUP: Group = Group {
    checks: &[
        driver::DEAD,
        driver::MISMATCH,
        driver::TOO_OLD,
        devices::NONE,
        devices::HIDDEN,
        devices::TOO_OLD,
        devices::MIXED,
    ],
    describe,
};

/// This machine's own GPUs, unless only `--arch` targets are judged.
fn local<'a>(cx: &Context<'a>) -> Result<&'a Gpu, Skipped> {
    if !cx.intent.judges_local_gpus() {
        return not_applicable("--arch names the GPUs to judge");
    }
    cx.snapshot.gpu.needed("GPU survey")
}

fn describe(cx: &Context, report: &mut Report) {
    let mut parts = Vec::new();
    if let Ok(gpu) = local(cx) {
        let visible = cx.snapshot.visible_gpus();
        parts.push(if visible.is_empty() { "none".into() } else { Device::summary(&visible) });
        if visible.len() < gpu.devices.len() {
            parts.push(format!(
                "{} hidden by CUDA_VISIBLE_DEVICES",
                gpu.devices.len() - visible.len()
            ));
        }
        let driver = gpu.driver.as_ref();
        parts.extend(
            driver.map(|driver| format!("driver {} (up to CUDA {})", driver.version, driver.cuda)),
        );
    }
    let targets = cx.intent.gpu_targets();
    if !targets.is_empty() {
        parts.push(format!("judged for {}, as --arch asks", list(targets)));
    }
    if !parts.is_empty() {
        report.summarise(Area::Gpu, parts.join("; "));
    }
}
