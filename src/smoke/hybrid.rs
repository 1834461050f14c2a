//! KTransformers' own placement: attention and the first experts on the GPU, and the other
//! experts on the CPU at the same time.

use std::thread;

use anyhow::{Context, Result};

use super::backend::{Attention, AttentionShape, Backend, Experts, Routing};
use super::reference::add_scaled;
use super::weights::ExpertWeights;

pub struct Hybrid<'a> {
    pub gpu: &'a dyn Backend,
    pub cpu: &'a dyn Backend,
    pub gpu_experts: usize,
}

impl Backend for Hybrid<'_> {
    fn experts<'a>(&'a self, weights: &'a ExpertWeights) -> Result<Box<dyn Experts + 'a>> {
        Ok(Box::new(Split {
            gpu: self.gpu.experts(weights)?,
            cpu: self.cpu.experts(weights)?,
            first_on_cpu: self.gpu_experts as i32,
        }))
    }

    fn attention(&self, shape: AttentionShape) -> Result<Box<dyn Attention + '_>> {
        self.gpu.attention(shape)
    }
}

struct Split<'a> {
    gpu: Box<dyn Experts + 'a>,
    cpu: Box<dyn Experts + 'a>,
    first_on_cpu: i32,
}

impl Experts for Split<'_> {
    fn forward(&mut self, input: &[f32], routing: &Routing) -> Result<Vec<f32>> {
        let for_gpu = routing.only(|expert| expert < self.first_on_cpu);
        let for_cpu = routing.only(|expert| expert >= self.first_on_cpu);
        thread::scope(|scope| {
            let cpu = scope.spawn(|| self.cpu.forward(input, &for_cpu));
            let mut output = self.gpu.forward(input, &for_gpu)?;
            let rest = cpu.join().ok().context("the CPU's experts panicked")??;
            add_scaled(&mut output, 1.0, &rest);
            Ok(output)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{self, Receiver, Sender};
    use std::time::Duration;

    use super::*;
    use crate::smoke::backend::ExpertsShape;
    use crate::smoke::compare::relative_error;
    use crate::smoke::reference::{Reference, ReferenceExperts};
    use crate::smoke::weights::{WeightFormat, noise};

    #[test]
    fn every_split_adds_up_to_the_whole_layer() {
        let shape = ExpertsShape { experts: 4, top_k: 2, hidden: 8, intermediate: 8 };
        let mut rng = fastrand::Rng::with_seed(6);
        let weights = ExpertWeights::random(shape, WeightFormat::Bf16, &mut rng);
        let input = noise(9 * shape.hidden, &mut rng);
        let routing = Routing::random(9, 2, &[0, 1, 2, 3], &mut rng);
        let whole = ReferenceExperts::new(&weights).compute(&input, &routing, None);
        for gpu_experts in 0..=4 {
            let hybrid = Hybrid { gpu: &Reference, cpu: &Reference, gpu_experts };
            let output = hybrid.experts(&weights).unwrap().forward(&input, &routing);
            assert!(relative_error(&output.unwrap(), &whole) < 1e-6);
        }
    }

    /// Tells its peer which experts it got, and answers with those that the peer got.
    struct Meeting(Sender<Vec<i32>>, Receiver<Vec<i32>>);

    impl Experts for Meeting {
        fn forward(&mut self, _: &[f32], routing: &Routing) -> Result<Vec<f32>> {
            self.0.send(routing.experts.clone())?;
            let peers = self.1.recv_timeout(Duration::from_secs(60))?;
            Ok(peers.into_iter().map(|expert| expert as f32).collect())
        }
    }

    #[test]
    fn both_devices_work_at_once() {
        let ((to_cpu, from_gpu), (to_gpu, from_cpu)) = (mpsc::channel(), mpsc::channel());
        let mut split = Split {
            gpu: Box::new(Meeting(to_cpu, from_cpu)),
            cpu: Box::new(Meeting(to_gpu, from_gpu)),
            first_on_cpu: 3,
        };
        let routing = Routing { experts: vec![2, 3], weights: vec![0.5, 0.5] };
        // [2, -1] plus [-1, 3].
        assert_eq!(split.forward(&[], &routing).unwrap(), [1.0, 2.0]);
    }
}
