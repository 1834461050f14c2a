//! The kernels as a back end of the smoke test.

use anyhow::Result;

use super::{Cache, Cpu, Error, Layer, Stored};
use crate::smoke::backend::{Attention, AttentionShape, Backend, Experts, Routing};
use crate::smoke::weights::ExpertWeights;

impl Backend for Cpu {
    fn experts<'a>(&'a self, weights: &'a ExpertWeights) -> Result<Box<dyn Experts + 'a>> {
        let mut layer = Layer::new(self, weights.shape, weights.format)?;
        for id in 0..weights.shape.experts {
            layer.load(id, Stored::expert(weights, id))?;
        }
        Ok(Box::new(layer))
    }

    fn attention(&self, shape: AttentionShape) -> Result<Box<dyn Attention + '_>> {
        Ok(Box::new(Cache::new(self, shape)?))
    }
}

impl<'a> Stored<'a> {
    /// The gate, up and down matrices of one expert.
    pub fn expert(weights: &'a ExpertWeights, id: usize) -> [Self; 3] {
        let count = weights.shape.experts;
        [&weights.gate, &weights.up, &weights.down].map(|stacked| {
            let (bytes, scales) = (stacked.data.len() / count, stacked.scales.len() / count);
            Self {
                data: &stacked.data[id * bytes..][..bytes],
                scales: &stacked.scales[id * scales..][..scales],
            }
        })
    }
}

/// An output that starts as NaN, so that a value which a kernel never writes cannot pass.
fn written_by(
    length: usize,
    kernel: impl FnOnce(&mut [f32]) -> Result<(), Error>,
) -> Result<Vec<f32>> {
    let mut output = vec![f32::NAN; length];
    kernel(&mut output)?;
    Ok(output)
}

impl Experts for Layer<'_> {
    fn forward(&mut self, input: &[f32], routing: &Routing) -> Result<Vec<f32>> {
        written_by(input.len(), |output| self.forward_into(input, routing, output))
    }
}

impl Attention for Cache<'_> {
    fn attend(&mut self, queries: &[f32], keys: &[f32], values: &[f32]) -> Result<Vec<f32>> {
        self.append(keys, values)?;
        written_by(queries.len(), |output| self.attend_into(queries, output))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::CpuLevel;
    use crate::kernels::{Library, best_level};
    use crate::smoke::backend::ExpertsShape;
    use crate::smoke::compare::worst_token_error;
    use crate::smoke::reference::Reference;
    use crate::smoke::weights::{WeightFormat, noise};

    const SHAPE: ExpertsShape =
        ExpertsShape { experts: 2, top_k: 2, hidden: 256, intermediate: 256 };

    fn runnable_levels() -> impl Iterator<Item = (CpuLevel, Cpu)> {
        let levels = CpuLevel::ALL.into_iter().filter(|level| *level <= best_level());
        levels.map(|level| (level, Cpu::new(&Library::linked(level).unwrap(), 3).unwrap()))
    }

    #[test]
    fn linked_experts_match_the_reference_in_every_format() {
        let mut rng = fastrand::Rng::with_seed(1);
        let formats =
            [(WeightFormat::Bf16, 0.008), (WeightFormat::Fp8, 0.008), (WeightFormat::Q4K, 0.02)];
        for (format, limit) in formats {
            let weights = ExpertWeights::random(SHAPE, format, &mut rng);
            let input = noise(5 * SHAPE.hidden, &mut rng);
            let mut routing = Routing::random(5, SHAPE.top_k, &[0, 1], &mut rng);
            routing.experts[3] = Routing::ELSEWHERE;
            let run = |backend: &dyn Backend| {
                backend.experts(&weights).unwrap().forward(&input, &routing).unwrap()
            };
            let expected = run(&Reference);
            for (level, cpu) in runnable_levels() {
                let error = worst_token_error(&run(&cpu), &expected, SHAPE.hidden);
                assert!(error < limit, "{level}, {format}: {error}");
            }
        }
    }

    #[test]
    fn linked_attention_matches_the_reference_across_calls() {
        let shape = AttentionShape { heads: 4, kv_heads: 2, head_size: 24, capacity: 10 };
        let run = |backend: &dyn Backend| {
            let mut rng = fastrand::Rng::with_seed(2);
            let mut attention = backend.attention(shape).unwrap();
            let mut step = |tokens: usize| {
                let [q, k, v] = [4, 2, 2].map(|heads| noise(tokens * heads * 24, &mut rng));
                attention.attend(&q, &k, &v).unwrap()
            };
            [step(9), step(1)].concat()
        };
        let expected = run(&Reference);
        for (level, cpu) in runnable_levels() {
            let error = worst_token_error(&run(&cpu), &expected, 4 * 24);
            assert!(error < 0.008, "{level}: {error}");
        }
    }

    #[test]
    fn arrays_of_the_wrong_length_never_reach_the_library() {
        let (_, cpu) = runnable_levels().next().unwrap();
        let mut layer = Layer::new(&cpu, SHAPE, WeightFormat::Fp8).unwrap();
        let no_scales = Stored { data: &[0; 256 * 256], scales: &[] };
        assert_eq!(layer.load(0, [no_scales; 3]), Err(Error::Invalid));
        let one_token = Routing { experts: vec![Routing::ELSEWHERE; 2], weights: vec![1.0; 2] };
        assert_eq!(layer.forward_into(&[0.0; 256], &one_token, &mut [0.0; 256]), Ok(()));
        assert_eq!(layer.forward_into(&[0.0; 256], &one_token, &mut [0.0; 8]), Err(Error::Invalid));
        assert_eq!(
            layer.forward_into(&[0.0; 512], &one_token, &mut [0.0; 512]),
            Err(Error::Invalid)
        );

        let shape = AttentionShape { heads: 2, kv_heads: 1, head_size: 4, capacity: 2 };
        let mut cache = Cache::new(&cpu, shape).unwrap();
        assert_eq!(cache.append(&[0.0; 8], &[0.0; 4]), Err(Error::Invalid));
        assert_eq!(cache.append(&[0.0; 8], &[0.0; 8]), Ok(()));
        assert_eq!(cache.attend_into(&[0.0; 8], &mut [0.0; 7]), Err(Error::Invalid));
    }
}
