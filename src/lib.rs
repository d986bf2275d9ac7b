//! Vision-language models as judges of generated and edited images.
//!
//! [`input`] reads [`Item`]s, a [`metric::Metric`] turns each into [`query::Query`]s, a [`judge::Judge`] answers them,
//! and the metric turns the answers into a [`Record`]. [`run`] keeps the records, and [`stats`] summarises them.

pub mod cli;
pub mod engine;
pub mod input;
pub mod item;
pub mod judge;
pub mod metric;
pub mod picture;
pub mod query;
pub mod record;
pub mod run;
pub mod stats;

pub use item::Item;
pub use record::Record;
