//! The policy itself. Nothing here does I/O or reads a clock: the time is passed in.

pub mod address;
pub mod answer;
pub mod api_call;
pub mod caching;
pub mod challenge;
pub mod clients;
pub mod decision;
pub mod history;
pub mod host_policy;
pub mod hours;
pub mod identity;
pub mod limit;
pub mod loss;
pub mod pace;
pub mod presets;
pub mod proxy_url;
pub mod purpose;
pub mod queue;
pub mod quota;
pub mod refusal;
pub mod retry_after;
pub mod robots;
pub mod robots_fetch;
pub mod stop;
pub mod streaks;
pub mod visit;
