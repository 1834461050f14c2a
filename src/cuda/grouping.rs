//! Sorts a batch by expert. A *row* is one token on its way through one expert.

use crate::smoke::backend::Routing;

#[derive(Debug, PartialEq)]
pub struct Grouping {
    /// An expert, its first row and a number of rows: the kernels' `Group`.
    pub groups: Vec<[i32; 3]>,
    /// The token of each row.
    pub tokens: Vec<i32>,
    /// The row of each slot of the routing, or -1 where another device serves it.
    pub rows: Vec<i32>,
}

impl Grouping {
    pub fn new(routing: &Routing, top_k: usize, most_rows: usize) -> Self {
        let experts = &routing.experts;
        let mut slots: Vec<usize> =
            (0..experts.len()).filter(|&slot| experts[slot] != Routing::ELSEWHERE).collect();
        slots.sort_by_key(|&slot| experts[slot]);

        let mut grouping =
            Self { groups: Vec::new(), tokens: Vec::new(), rows: vec![-1; experts.len()] };
        let by_expert = slots.chunk_by(|&a, &b| experts[a] == experts[b]);
        for group in by_expert.flat_map(|slots| slots.chunks(most_rows)) {
            let first_row = grouping.tokens.len() as i32;
            grouping.groups.push([experts[group[0]], first_row, group.len() as i32]);
            for (row, &slot) in (first_row..).zip(group) {
                grouping.rows[slot] = row;
                grouping.tokens.push((slot / top_k) as i32);
            }
        }
        grouping
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_expert_gets_several_groups_and_an_idle_one_none() {
        let routing = Routing { experts: vec![2, 0, -1, 2, 2, -1], weights: Vec::new() };
        let expected = Grouping {
            groups: vec![[0, 0, 1], [2, 1, 2], [2, 3, 1]],
            tokens: vec![0, 0, 1, 2],
            rows: vec![1, 0, -1, 2, 3, -1],
        };
        assert_eq!(Grouping::new(&routing, 2, 2), expected);
    }
}
