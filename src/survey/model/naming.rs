//! What a tensor's name says: which layer, expert and projection it belongs to.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Style {
    /// `{prefix}L{block}.E.{gate,up,down}_proj.*`
    Projections,
    /// `{prefix}L{block}.E.{w1,w3,w2}.*`
    Numbered,
    /// `{prefix}L{block}.gate_up_proj` and `.down_proj`, each with all the experts.
    Packed,
    /// `blk.L.ffn_{gate,up,down}_exps.E.numa.S.{weight,scale}`
    Converted,
    /// `blk.L.ffn_{gate,up,down}_exps.weight`, each with all the experts.
    Stacked,
    #[default]
    Unknown,
}

/// How a checkpoint names its routed experts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Naming {
    pub style: Style,
    /// Before the layer's number: `model.layers.`.
    pub prefix: String,
    /// After it: `.mlp.experts`.
    pub block: String,
    /// The last part of the scales' names, if there are scales: `weight_scale_inv`.
    pub scale: Option<String>,
    /// One real name, for messages.
    pub example: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Projection {
    Gate,
    Up,
    Down,
    Other,
}

/// A name split at its first number: `model.layers.`, 3, `.mlp.gate.weight`.
pub struct InLayer<'a> {
    pub prefix: &'a str,
    pub layer: u32,
    rest: &'a str,
}

#[derive(Debug, PartialEq, Eq)]
pub struct ExpertName<'a> {
    pub style: Style,
    pub block: &'a str,
    /// `None` where one tensor holds all the experts.
    pub expert: Option<u32>,
    pub projection: Projection,
    pub shard: u32,
    /// `weight`, `scales` and the like.
    pub part: &'a str,
}

impl<'a> InLayer<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let mut start = 0;
        for segment in name.split('.') {
            let end = start + segment.len();
            if let Ok(layer) = segment.parse() {
                return Some(Self { prefix: &name[..start], layer, rest: &name[end..] });
            }
            start = end + 1;
        }
        None
    }

    /// `rank` is the tensor's number of dimensions.
    pub fn expert(&self, rank: usize) -> Option<ExpertName<'a>> {
        if let Some(at) = self.rest.find(".experts.") {
            let (block, tail) = self.rest.split_at(at + ".experts".len());
            return Some(checkpoint_name(block, &tail[1..]));
        }
        if let Some((projection, tail)) = self.rest.split_once("_exps.") {
            return Some(gguf_name(projection, tail));
        }
        (rank == 3 && self.rest.contains("moe")).then_some(ExpertName::unknown(self.rest))
    }
}

impl<'a> ExpertName<'a> {
    fn unknown(part: &'a str) -> Self {
        Self {
            style: Style::Unknown,
            block: "",
            expert: None,
            projection: Projection::Other,
            shard: 0,
            part,
        }
    }
}

fn checkpoint_name<'a>(block: &'a str, tail: &'a str) -> ExpertName<'a> {
    let (first, rest) = tail.split_once('.').unwrap_or((tail, ""));
    let expert = first.parse().ok();
    let (matrix, part) = match expert {
        Some(_) => rest.split_once('.').unwrap_or((rest, "")),
        None => (first, rest),
    };
    let (style, projection) = match (expert, matrix) {
        (Some(_), "gate_proj") => (Style::Projections, Projection::Gate),
        (Some(_), "up_proj") => (Style::Projections, Projection::Up),
        (Some(_), "down_proj") => (Style::Projections, Projection::Down),
        (Some(_), "w1") => (Style::Numbered, Projection::Gate),
        (Some(_), "w3") => (Style::Numbered, Projection::Up),
        (Some(_), "w2") => (Style::Numbered, Projection::Down),
        (None, "gate_up_proj") => (Style::Packed, Projection::Gate),
        (None, "down_proj") => (Style::Packed, Projection::Down),
        _ => (Style::Unknown, Projection::Other),
    };
    ExpertName { style, block, expert, projection, shard: 0, part }
}

fn gguf_name<'a>(projection: &str, tail: &'a str) -> ExpertName<'a> {
    let projection = match projection {
        ".ffn_gate" => Projection::Gate,
        ".ffn_up" => Projection::Up,
        ".ffn_down" => Projection::Down,
        _ => return ExpertName::unknown(tail),
    };
    let converted = tail.split_once(".numa.").and_then(|(expert, rest)| {
        let (shard, part) = rest.split_once('.')?;
        Some((Style::Converted, Some(expert.parse().ok()?), shard.parse().ok()?, part))
    });
    let (style, expert, shard, part) = converted.unwrap_or((Style::Stacked, None, 0, tail));
    ExpertName { style, block: "", expert, projection, shard, part }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn style(name: &str, rank: usize) -> Option<Style> {
        Some(InLayer::parse(name)?.expert(rank)?.style)
    }

    #[test]
    fn knows_each_familys_names() {
        for (name, expected) in [
            ("model.layers.3.mlp.experts.255.down_proj.weight_scale_inv", Style::Projections),
            ("language_model.model.layers.1.block_sparse_moe.experts.0.w3.weight", Style::Numbered),
            ("layers.0.ffn.experts.7.w1.scale", Style::Numbered),
            ("model.language_model.layers.0.mlp.experts.gate_up_proj", Style::Packed),
            ("blk.4.ffn_up_exps.12.numa.1.scale", Style::Converted),
            ("blk.4.ffn_up_exps.weight", Style::Stacked),
            ("model.layers.0.block_sparse_moe.input_linear.weight", Style::Unknown),
            ("model.layers.0.mlp.experts.gate_up_proj_blocks", Style::Unknown),
        ] {
            assert_eq!(style(name, 3), Some(expected), "{name}");
        }
    }

    #[test]
    fn routers_and_shared_experts_are_not_routed_experts() {
        for name in [
            "model.layers.3.mlp.shared_experts.up_proj.weight",
            "model.layers.3.block_sparse_moe.gate.weight",
            "blk.3.ffn_up_shexp.weight",
            "lm_head.weight",
        ] {
            assert_eq!(style(name, 2), None, "{name}");
        }
    }
}
