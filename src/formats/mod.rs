//! Readers of file formats. They touch only the bytes that they are given.

pub mod damage;
pub mod dist_info;
pub mod elf;
pub mod fatbin;
pub mod gguf;
pub mod launch;
pub mod quant;
pub mod record;
pub mod requirement;
pub mod safetensors;
pub mod text;
