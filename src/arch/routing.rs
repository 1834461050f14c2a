//! Which device code a GPU runs: the rule of the CUDA driver, shared by build, run and doctor.

use std::fmt;

use super::{CudaVersion, GpuTarget, Sm, Suffix};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Form {
    Cubin,
    /// PTX, which only a driver of this CUDA release or later can compile.
    Ptx(CudaVersion),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Code {
    pub target: GpuTarget,
    pub form: Form,
}

impl Code {
    /// Why `device` cannot run this. With no `driver` given, any PTX version is taken to compile.
    pub fn obstacle(self, device: Sm, driver: Option<CudaVersion>) -> Option<String> {
        let built = self.target.sm;
        let binary = self.form == Form::Cubin;
        let family = self.target.suffix == Suffix::Family;
        let tegra = built.is_tegra() || device.is_tegra();
        if built > device {
            Some(format!("it is for a later GPU than {device}"))
        } else if built != device && self.target.suffix == Suffix::Specific {
            Some(format!("it runs only on {built}"))
        } else if built != device && tegra && (binary || family) {
            Some("Tegra parts share no binaries with other GPUs".into())
        } else if built.major() != device.major() && (binary || family) {
            Some(format!("it runs only within compute capability {}.x", built.major()))
        } else if let (Form::Ptx(needed), Some(driver)) = (self.form, driver)
            && driver < needed
        {
            Some(format!("it needs a driver for CUDA {needed}, and this one stops at {driver}"))
        } else {
            None
        }
    }

    fn merit(self, device: Sm) -> String {
        let built = self.target.sm;
        let why = match self.form {
            Form::Cubin if built == device => "an exact match",
            Form::Cubin => "the nearest cubin of the same major version",
            Form::Ptx(_) => "no cubin fits, so the driver compiles this PTX",
        };
        if device.has_fp8() && !built.has_fp8() {
            format!("{why}; it loses {device}'s FP8 instructions")
        } else {
            why.into()
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.form {
            Form::Cubin => write!(f, "{}", self.target),
            Form::Ptx(_) => write!(f, "{} PTX", self.target),
        }
    }
}

#[derive(Debug)]
pub struct Route {
    /// The index of the candidate that runs.
    pub chosen: Option<usize>,
    /// Why each candidate was taken or passed over, in the candidates' order.
    pub reasons: Vec<String>,
}

pub fn route(device: Sm, candidates: &[Code], driver: Option<CudaVersion>) -> Route {
    let chosen = (0..candidates.len())
        .filter(|&index| candidates[index].obstacle(device, driver).is_none())
        .max_by_key(|&index| (candidates[index].form == Form::Cubin, candidates[index].target));
    let reason = |(index, code): (usize, &Code)| match code.obstacle(device, driver) {
        Some(obstacle) => format!("{code} passed over: {obstacle}"),
        None if chosen == Some(index) => format!("{code} taken: {}", code.merit(device)),
        None => format!("{code} passed over: another fits {device} better"),
    };
    Route { chosen, reasons: candidates.iter().enumerate().map(reason).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEVICES: [u32; 12] = [75, 80, 86, 87, 89, 90, 100, 101, 103, 110, 120, 121];
    const CUDA_12_8: CudaVersion = CudaVersion::new(12, 8);

    fn code(target: &str, form: Form) -> Code {
        Code { target: target.parse().unwrap(), form }
    }

    fn runs_on(code: Code) -> Vec<u32> {
        DEVICES.into_iter().filter(|&sm| route(Sm(sm), &[code], None).chosen.is_some()).collect()
    }

    #[test]
    fn every_pair_of_code_and_device() {
        let from = |sm| DEVICES.into_iter().filter(|&device| device >= sm).collect::<Vec<_>>();
        for (target, cubin, ptx) in [
            ("75", vec![75], from(75)),
            ("80", vec![80, 86, 89], from(80)),
            ("86", vec![86, 89], from(86)),
            ("87", vec![87], from(87)),
            ("89", vec![89], from(89)),
            ("90", vec![90], from(90)),
            ("90a", vec![90], vec![90]),
            ("100", vec![100, 103], from(100)),
            ("100a", vec![100], vec![100]),
            ("100f", vec![100, 103], vec![100, 103]),
            ("101", vec![101], from(101)),
            ("103f", vec![103], vec![103]),
            ("110", vec![110], from(110)),
            ("120", vec![120, 121], from(120)),
            ("120a", vec![120], vec![120]),
            ("120f", vec![120, 121], vec![120, 121]),
            ("121", vec![121], vec![121]),
        ] {
            assert_eq!(runs_on(code(target, Form::Cubin)), cubin, "cubin {target}");
            assert_eq!(runs_on(code(target, Form::Ptx(CUDA_12_8))), ptx, "PTX {target}");
        }
    }

    #[test]
    fn sm89_prefers_the_nearest_cubin_and_says_what_it_loses() {
        let mut codes = ["80", "86", "90"].map(|target| code(target, Form::Cubin)).to_vec();
        codes.push(code("89", Form::Ptx(CUDA_12_8)));
        let taken = route(Sm(89), &codes, Some(CUDA_12_8));
        assert_eq!(taken.chosen, Some(1));
        assert!(taken.reasons[1].contains("loses sm89's FP8"), "{taken:?}");
        assert!(taken.reasons[2].contains("later GPU"), "{taken:?}");

        codes.push(code("89", Form::Cubin));
        assert_eq!(route(Sm(89), &codes, None).chosen, Some(4));
    }

    #[test]
    fn ptx_needs_a_driver_as_new_as_its_compiler() {
        let ptx = [code("89", Form::Ptx(CUDA_12_8))];
        assert_eq!(route(Sm(90), &ptx, Some(CUDA_12_8)).chosen, Some(0));
        assert_eq!(route(Sm(90), &ptx, Some(CudaVersion::new(12, 4))).chosen, None);
    }
}
