//! The integration tests, as one program so that they link once.
//!
//! Those that need a download or `IMJUDGE_TEST_DATA` are ignored by default: run them with `-- --ignored`.

mod ask;
mod common;
mod engine;
mod families;
mod faulty_kernels;
mod gpu;
mod hub;
mod inputs;
mod loading;
mod metrics;
mod pictures;
mod published;
mod real_weights;
mod runs;
mod summary;
