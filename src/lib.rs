//! Vision-language models as judges of generated and edited images.
//!
//! [`Scorer`] is the place to start: it loads a judge, and turns [`Item`]s into [`Record`]s.
//!
//! Beneath it, [`input`] reads items, a [`metric::Protocol`] turns each into [`query::Query`]s, a [`judge::Judge`]
//! answers them, and the protocol turns the answers into a record. [`run`] keeps the records, and [`stats`] summarises
//! them and compares them with people's ratings.

pub mod boxes;
mod choice;
pub mod cli;
mod disk;
pub mod engine;
mod fit;
pub mod form;
mod hash;
mod import;
pub mod input;
pub mod item;
pub mod judge;
pub mod metric;
mod net;
pub mod picture;
pub mod query;
pub mod question;
pub mod ratings;
pub mod record;
mod report;
pub mod run;
mod serve;
mod shard;
pub mod stats;

pub use item::Item;
pub use judge::JudgeOptions;
pub use record::Record;
pub use run::{MetricOptions, Scorer};
