//! The policy itself. Nothing here does I/O or reads a clock: the time is passed in.

pub mod address;
pub mod api_call;
pub mod challenge;
pub mod clients;
pub mod decision;
pub mod host_policy;
pub mod hours;
pub mod identity;
pub mod pace;
pub mod presets;
pub mod proxy_url;
pub mod purpose;
pub mod queue;
pub mod refusal;
pub mod retry_after;
pub mod robots;
