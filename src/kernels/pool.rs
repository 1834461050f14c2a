//! The kernels' threads.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::abi::{self, Handle, Table};
use super::{Error, Library};

/// A library at work on some threads. Its layers and caches take turns.
pub struct Cpu {
    library: Library,
    pool: Mutex<Pool>,
}

pub(super) struct Pool(pub Handle);

// SAFETY: kt.h lets any thread use a pool, one call at a time, which the mutex ensures.
unsafe impl Send for Pool {}

impl Cpu {
    pub fn new(library: &Library, threads: usize) -> Result<Self, Error> {
        let threads = abi::int(threads)?;
        // SAFETY: a `Library` exists only on a CPU that runs it.
        let pool = abi::create(|pool| unsafe { (library.table.pool_create)(threads, 0, pool) })?;
        Ok(Self { library: library.clone(), pool: Mutex::new(Pool(pool)) })
    }

    /// The optional instruction sets in use.
    pub fn extensions(&self) -> Vec<&'static str> {
        // SAFETY: the pool is alive.
        let bits = unsafe { (self.table().pool_extensions)(self.turn().0) };
        let names = [(1, "VNNI"), (2, "BF16")].into_iter();
        names.filter(|(bit, _)| bits & bit != 0).map(|(_, name)| name).collect()
    }

    pub(super) fn table(&self) -> &Table {
        &self.library.table
    }

    /// To be held during every call on the pool or on anything made from it.
    pub(super) fn turn(&self) -> MutexGuard<'_, Pool> {
        self.pool.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Cpu {
    fn drop(&mut self) {
        // SAFETY: layers and caches borrow `self`, so none is left.
        unsafe { (self.table().pool_destroy)(self.turn().0) }
    }
}
