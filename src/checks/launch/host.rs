//! What the container and the operating system deny to the server.

use super::{Edit, Mend, Plan, Rule, Ruling, fault, sound};
use crate::formats::launch::flags;
use crate::report::{Area, Fix, Page, Severity, Skipped, not_applicable};
use crate::words::{GIB, bytes};

const DOCKER_DEFAULT_SHM: u64 = 64 << 20;

fn uses_several_gpus(plan: &Plan) -> bool {
    [flags::TENSOR_PARALLEL, flags::PIPELINE_PARALLEL]
        .into_iter()
        .any(|flag| plan.count(flag, 1) > Some(1))
}

pub const SMALL_SHM: Rule = Rule {
    page: Page {
        id: "launch.small-shm",
        area: Area::Launch,
        summary: "/dev/shm is too small for this command",
        explanation: "The ranks of a server exchange data through /dev/shm, and layerwise prefill \
            stages experts there. Docker gives a container 64 MiB, with which NCCL fails or a rank \
            dies of SIGBUS. Start the container with `--ipc=host` or `--shm-size 16g`; in \
            Kubernetes, mount an `emptyDir` with `medium: Memory` at /dev/shm.",
    },
    run: small_shm,
};

fn small_shm(plan: &Plan) -> Ruling {
    plan.sglang_launch()?;
    let several = uses_several_gpus(plan);
    if !several && plan.count(flags::PREFILL_THRESHOLD, 0).is_none() {
        return not_applicable("the command makes little use of /dev/shm");
    }
    let host = &plan.snapshot.host;
    let size = host
        .shm_bytes
        .ok_or_else(|| Skipped::Unknown("the size of /dev/shm is not known".into()))?;
    // A tmpfs that is mounted without a limit reports a size of 0.
    if size == 0 || size >= GIB {
        return sound("/dev/shm holds at least 1 GiB");
    }
    let blocks = several && size <= DOCKER_DEFAULT_SHM && plan.context.intent.judges_local_gpus();
    let purpose = if several { "several GPUs" } else { "layerwise prefill" };
    let message = format!("/dev/shm holds {}, too little for {purpose}", bytes(size));
    let fix = match host.container {
        true => Fix::new("start the container with --ipc=host or --shm-size 16g"),
        false => {
            Fix::new("enlarge it, as root").command(["mount", "-o", "remount,size=16G", "/dev/shm"])
        }
    };
    fault(SMALL_SHM.page.finding(Severity::error_if(blocks), "/dev/shm", message).fix(fix))
}

pub const NUMA_BLOCKED: Rule = Rule {
    page: Page {
        id: "launch.numa-blocked",
        area: Area::Launch,
        summary: "The container forbids binding memory to NUMA nodes",
        explanation: "Docker's default seccomp profile refuses `set_mempolicy` and `mbind` unless the \
            container has `SYS_NICE`. kt-kernel prints `Operation not permitted` and goes on, with \
            no promise that a pool's weights lie on its own node. With one node, nothing is lost.",
    },
    run: numa_blocked,
};

fn numa_blocked(plan: &Plan) -> Ruling {
    plan.any_launch()?;
    if !plan.offloads() || plan.context.cpu()?.nodes.len() < 2 {
        return not_applicable("no memory needs binding to a node");
    }
    if !plan.snapshot.host.numa_calls_blocked {
        return sound("memory can be bound to nodes");
    }
    let finding = NUMA_BLOCKED.page.warning(
        "set_mempolicy",
        "NUMA calls are blocked here, so the pools cannot bind their weights to their nodes",
    );
    fault(finding.fix(Fix::new("start the container with --cap-add SYS_NICE")))
}

pub const IOMMU: Rule = Rule {
    page: Page {
        id: "launch.iommu",
        area: Area::Launch,
        summary: "The IOMMU may hang traffic between the GPUs",
        explanation: "With the IOMMU translating, and PCIe ACS on, direct transfers between GPUs can \
            stall with no error. It is a risk and not a certainty. If the server hangs, boot with \
            `iommu=pt` and turn ACS off, or set `NCCL_P2P_DISABLE=1` at some cost in speed.",
    },
    run: iommu,
};

fn iommu(plan: &Plan) -> Ruling {
    plan.sglang_launch()?;
    if !uses_several_gpus(plan) || !plan.context.intent.judges_local_gpus() {
        return not_applicable("no traffic between this machine's GPUs");
    }
    if !plan.snapshot.host.iommu || plan.variable("NCCL_P2P_DISABLE") == Some("1") {
        return sound("no direct transfer passes through the IOMMU");
    }
    let finding = IOMMU
        .page
        .warning("iommu", "the IOMMU is on, which can hang direct transfers between GPUs");
    let finding = finding.fix(Fix::new("keep them, and boot with iommu=pt and PCIe ACS off"));
    fault(finding.mended_by([Edit::Variable("NCCL_P2P_DISABLE", Some("1"))]))
}

pub const PORT_IN_USE: Rule = Rule {
    page: Page {
        id: "launch.port-in-use",
        area: Area::Launch,
        summary: "Another program listens on the server's port",
        explanation: "The server opens its port only after it has loaded the model, and exits if the \
            port is taken. The listeners are read from /proc/net/tcp; no connection is made.",
    },
    run: port_in_use,
};

fn port_in_use(plan: &Plan) -> Ruling {
    let busy = &plan.any_launch()?.busy_ports;
    let (Some(&first), Some(&last)) = (busy.first(), busy.last()) else {
        return sound("nothing is known to listen on the port");
    };
    let Some(port) = flags::PORT.number(&plan.command).or(first).filter(|port| busy.contains(port))
    else {
        return sound("the port is free");
    };
    let finding = PORT_IN_USE.page.error(
        port,
        format!("port {port} is in use, which the server finds only after loading the model"),
    );
    let finding = finding.fix(Fix::new("stop the program that listens there"));
    fault(finding.mended_by(last.checked_add(1).map(|free| Edit::set(flags::PORT, free))))
}
