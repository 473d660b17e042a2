//! The flags and arguments that several commands share.

pub mod connection;
pub mod misplaced_url;
pub mod signals;
pub mod time_range;
