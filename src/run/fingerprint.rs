//! Telling whether an item would be put to the judge exactly as before.

use sha2::{Digest, Sha256};

use crate::judge::bundle::copy_hashing;
use crate::query::{Failure, FailureKind, Part, Query};

/// A hash of the queries' texts and of the content of their pictures, wherever those lie.
pub fn fingerprint(queries: &[Query]) -> Result<String, Failure> {
    let (mut hash, mut files) = (Sha256::new(), Vec::new());
    for part in queries.iter().flat_map(|query| &query.parts) {
        match part {
            Part::Text(text) => hash.update(Sha256::digest(text)),
            Part::Image(paths) => {
                for path in paths {
                    let known = files.iter().position(|(known, _)| *known == path).unwrap_or(files.len());
                    if known == files.len() {
                        files.push((path, hash_picture(path).map_err(|error| FailureKind::Image.because(error))?));
                    }
                    hash.update(&files[known].1);
                }
            }
        }
    }
    Ok(hex::encode(&hash.finalize()[..16]))
}

fn hash_picture(path: &std::path::Path) -> anyhow::Result<String> {
    crate::picture::check_file(path)?;
    copy_hashing(path, std::io::sink())
}
