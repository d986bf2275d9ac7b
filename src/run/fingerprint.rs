//! Telling whether a judge would be shown exactly what it was shown before.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::judge::bundle::copy_hashing;
use crate::query::{Failure, FailureKind, Part, Query};
use crate::{hash, picture};

/// Hashes of pictures' contents, wherever those lie. Each file is read once.
#[derive(Default)]
pub struct Fingerprints(Mutex<HashMap<PathBuf, String>>);

impl Fingerprints {
    pub fn of_picture(&self, path: &Path) -> Result<String, Failure> {
        let known = || self.0.lock().expect("a lookup does not panic");
        if let Some(hash) = known().get(path) {
            return Ok(hash.clone());
        }
        let hash = picture::check(path).and_then(|()| copy_hashing(path, std::io::sink()));
        let hash = hash.map_err(|error| FailureKind::Image.because(error))?;
        known().insert(path.to_owned(), hash.clone());
        Ok(hash)
    }

    /// A hash of a query's texts and pictures.
    pub fn of_parts(&self, query: &Query) -> Result<u128, Failure> {
        let content = |part: &Part| match part {
            Part::Text(text) => Ok(("text", hash::to_text(hash::of_bytes(text)))),
            Part::Image(paths) => {
                Ok(("image", paths.iter().map(|path| self.of_picture(path)).collect::<Result<_, _>>()?))
            }
            Part::Turn(speaker) => Ok((speaker.into(), String::new())),
        };
        Ok(hash::of(&query.parts.iter().map(content).collect::<Result<Vec<(&str, String)>, _>>()?))
    }
}
