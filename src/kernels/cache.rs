//! One layer's KV cache, and attention over it.

use super::abi::{self, Handle};
use super::{Cpu, Error};
use crate::smoke::backend::AttentionShape;

pub struct Cache<'a> {
    cpu: &'a Cpu,
    handle: Handle,
    shape: AttentionShape,
    length: usize,
}

impl<'a> Cache<'a> {
    pub fn new(cpu: &'a Cpu, shape: AttentionShape) -> Result<Self, Error> {
        let (kv_heads, size) = (abi::int(shape.kv_heads)?, abi::int(shape.head_size)?);
        let capacity = abi::int(shape.capacity)?;
        // SAFETY: the pool is alive, and the library checks the sizes.
        let handle = abi::create(|cache| unsafe {
            (cpu.table().cache_create)(cpu.turn().0, kv_heads, size, capacity, cache)
        })?;
        Ok(Self { cpu, handle, shape, length: 0 })
    }

    /// Forgets all but the first `length` tokens, as of the next `append`.
    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }

    /// `keys` and `values` are `[tokens, kv_heads, head_size]`.
    pub fn append(&mut self, keys: &[f32], values: &[f32]) -> Result<(), Error> {
        let tokens = self.tokens_in([keys.len(), values.len()], self.shape.kv_heads)?;
        let (position, store) = (abi::int(self.length)?, self.cpu.table().cache_store);
        let _turn = self.cpu.turn();
        // SAFETY: both arrays hold `tokens` tokens, and the library checks the capacity.
        unsafe { store(self.handle, position, abi::int(tokens)?, keys.as_ptr(), values.as_ptr()) }
            .check()?;
        self.length += tokens;
        Ok(())
    }

    /// Attends for the last tokens appended. Both arrays are `[tokens, heads, head_size]`.
    pub fn attend_into(&mut self, queries: &[f32], output: &mut [f32]) -> Result<(), Error> {
        let heads = abi::int(self.shape.heads)?;
        let tokens = abi::int(self.tokens_in([queries.len(), output.len()], self.shape.heads)?)?;
        let scale = (self.shape.head_size as f32).sqrt().recip();
        let attend = self.cpu.table().cache_attend;
        let _turn = self.cpu.turn();
        // SAFETY: both arrays hold `tokens` tokens, and the library checks that the cache does.
        unsafe { attend(self.handle, tokens, heads, scale, queries.as_ptr(), output.as_mut_ptr()) }
            .check()
    }

    /// How many whole tokens of `heads` heads two arrays of these lengths each hold.
    fn tokens_in(&self, lengths: [usize; 2], heads: usize) -> Result<usize, Error> {
        let width = heads * self.shape.head_size;
        let tokens = lengths[0].checked_div(width);
        tokens.filter(|tokens| lengths == [tokens * width; 2]).ok_or(Error::Invalid)
    }
}

impl Drop for Cache<'_> {
    fn drop(&mut self) {
        let _turn = self.cpu.turn();
        // SAFETY: the handle is ours alone and is not used again.
        unsafe { (self.cpu.table().cache_destroy)(self.handle) }
    }
}
