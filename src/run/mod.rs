//! A run: a folder of records with the settings that made them, and the jobs that fill it.

mod converse;
mod explain;
mod fingerprint;
mod job;
mod merge;
mod options;
mod questions;
mod samples;
mod score;
mod scorer;
mod settings;
mod store;

pub use explain::{explain, worst};
pub use job::{Job, WINDOW};
pub use merge::merge;
pub use options::MetricOptions;
pub use questions::Questions;
pub use samples::{Comparison, describe_replies};
pub use score::{Checked, check, estimate, finish, pending, score};
pub use scorer::Scorer;
pub use settings::{DEFAULT_MAX_PIXELS, Settings};
pub use store::{PICTURES_FOLDER, Records, Run};
