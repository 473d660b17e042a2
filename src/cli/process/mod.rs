//! What concerns the whole process, and so is left to the program and not done by the library.

#[cfg(target_env = "gnu")]
pub mod allocator;
pub mod logging;
pub mod systemd;
pub mod unix_signals;
