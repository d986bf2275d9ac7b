//! Hashes that stay the same across machines and releases.

use sha2::{Digest, Sha256};

pub fn of_bytes(bytes: impl AsRef<[u8]>) -> u128 {
    let digest = Sha256::digest(bytes);
    u128::from_be_bytes(std::array::from_fn(|index| digest[index]))
}

/// The hash of a value's JSON.
pub fn of(value: &impl serde::Serialize) -> u128 {
    of_bytes(serde_json::to_vec(value).expect("what is hashed is plain data with UTF-8 paths"))
}

pub fn to_text(hash: u128) -> String {
    format!("{hash:032x}")
}
