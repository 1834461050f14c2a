//! CUDA_VISIBLE_DEVICES as the CUDA driver reads it. NVML ignores the variable.

use std::cmp::Reverse;

use super::{Device, Gpu};
use crate::survey::Vars;

pub struct Visibility<'a> {
    pub devices: Vec<&'a Device>,
    /// The entry at which CUDA stops reading, and why.
    pub rejected: Option<(String, &'static str)>,
    /// The cards differ, and CUDA's numbering of them is estimated.
    pub estimated: bool,
}

fn in_bus_order(vars: &Vars) -> bool {
    vars.get("CUDA_DEVICE_ORDER").is_some_and(|order| order == "PCI_BUS_ID")
}

pub fn depends_on_cuda_order(vars: &Vars) -> bool {
    let by_index =
        |list: &String| list.split(',').any(|entry| entry.trim().parse::<usize>().is_ok());
    !in_bus_order(vars) && vars.get("CUDA_VISIBLE_DEVICES").is_some_and(by_index)
}

impl Gpu {
    pub fn is_mixed(&self) -> bool {
        self.devices
            .windows(2)
            .any(|pair| (&pair[0].name, pair[0].sm) != (&pair[1].name, pair[1].sm))
    }

    /// CUDA numbers the fastest card first unless told otherwise.
    fn numbered(&self, vars: &Vars) -> Vec<&Device> {
        let mut devices: Vec<_> = self.devices.iter().collect();
        match &self.cuda_order {
            _ if in_bus_order(vars) => {}
            Some(order) => devices = order.iter().filter_map(|&i| self.devices.get(i)).collect(),
            None => devices.sort_by_key(|device| Reverse(device.sm)),
        }
        devices
    }

    pub fn visibility(&self, vars: &Vars) -> Visibility<'_> {
        let numbered = self.numbered(vars);
        let estimated = self.is_mixed() && self.cuda_order.is_none() && depends_on_cuda_order(vars);
        let mut seen = Visibility { devices: Vec::new(), rejected: None, estimated };
        let list = match vars.get("CUDA_VISIBLE_DEVICES") {
            // A MIG instance's UUID does not tell which card it is on.
            Some(list) if !list.starts_with("MIG-") => list,
            _ => return Visibility { devices: numbered, ..seen },
        };
        for entry in list.split_terminator(',').map(str::trim) {
            let why = match resolve(entry, &numbered) {
                Ok(device) if seen.devices.iter().any(|other| std::ptr::eq(*other, device)) => {
                    seen.devices.clear();
                    "is given twice"
                }
                Ok(device) => {
                    seen.devices.push(device);
                    continue;
                }
                Err(why) => why,
            };
            seen.rejected = Some((entry.into(), why));
            break;
        }
        seen
    }
}

fn resolve<'a>(entry: &str, numbered: &[&'a Device]) -> Result<&'a Device, &'static str> {
    if entry.starts_with("GPU-") {
        let matching: Vec<_> =
            numbered.iter().filter(|device| device.uuid.starts_with(entry)).collect();
        return match matching[..] {
            [device] => Ok(device),
            [] => Err("is the UUID of no card"),
            _ => Err("starts several cards' UUIDs"),
        };
    }
    // The driver reads the leading digits and ignores what follows them.
    let digits = entry.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
    let index: usize = digits.parse().map_err(|_| "is neither an index nor a UUID")?;
    numbered.get(index).copied().ok_or("is past the last card")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::Sm;

    fn visible(list: &str, order: &str, cuda_order: Option<Vec<usize>>) -> Vec<String> {
        let device = |uuid: &str, sm| Device { uuid: uuid.into(), sm: Sm(sm), ..Device::default() };
        let devices = vec![device("GPU-a1", 86), device("GPU-a2", 86), device("GPU-b", 120)];
        let gpu = Gpu { devices, cuda_order, ..Gpu::default() };
        let vars = [("CUDA_VISIBLE_DEVICES", list), ("CUDA_DEVICE_ORDER", order)];
        let vars = vars.map(|(name, value)| (name.into(), value.into())).into();
        gpu.visibility(&vars).devices.iter().map(|device| device.uuid[4..].to_owned()).collect()
    }

    #[test]
    fn the_list_is_cut_at_the_first_bad_entry() {
        for (list, left) in [
            ("2, 0,", "b a1"),
            ("0,7,1", "a1"),
            ("0,-1,1", "a1"),
            ("GPU-b,GPU-a2", "b a2"),
            ("GPU-a", ""),
            ("0,0", ""),
            ("all", ""),
            ("", ""),
        ] {
            assert_eq!(visible(list, "PCI_BUS_ID", None).join(" "), left, "{list}");
        }
    }

    #[test]
    fn indices_count_from_the_fastest_card() {
        assert_eq!(visible("0", "FASTEST_FIRST", None), ["b"]);
        assert_eq!(visible("2", "FASTEST_FIRST", None), ["a2"]);
        assert_eq!(visible("0", "FASTEST_FIRST", Some(vec![1, 0, 2])), ["a2"]);
    }
}
