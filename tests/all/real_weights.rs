//! SmolVLM-500M itself, downloaded into the hub's cache.

use imjudge::judge::{Judge, LocalOptions};
use imjudge_kernels::{NumberType, Options, Quantization};

use crate::common::*;

const JUDGE: &str = "HuggingFaceTB/SmolVLM-500M-Instruct";
const ONE_TILE: LocalOptions = LocalOptions { max_pixels: Some(512 * 512), limits: None, is_second: false };

#[test]
#[ignore = "downloads 1 GB"]
fn smolvlm_matches_transformers_with_and_without_tiling() {
    Expected::read("smolvlm-500m-one-tile")
        .assert_matched_by(&mut try_load(JUDGE, &in_f32(), ONE_TILE).unwrap(), "one tile");
    Expected::read("smolvlm-500m-tiled").assert_matched_by(&mut load(JUDGE, &in_f32(), None), "tiled");
}

#[test]
#[ignore = "downloads 1 GB"]
fn smolvlm_gives_the_same_bits_alone_and_in_a_batch() {
    let queries = &Expected::read("smolvlm-500m-one-tile").queries[..4];
    for (number_type, quantization) in [(None::<NumberType>, None), (None, Some(Quantization::Q8))] {
        let options = Options { number_type, quantization, ..in_f32() };
        let together = try_load(JUDGE, &options, ONE_TILE).unwrap().answer_all(queries).unwrap();
        let mut judge = try_load(JUDGE, &options, ONE_TILE).unwrap();
        for (query, expected) in queries.iter().zip(together).rev() {
            assert_eq!(judge.answer_all(std::slice::from_ref(query)).unwrap(), [expected]);
        }
    }
}
