//! Shards, their merging, and replicas.

use serde_json::Value;

use crate::common::*;

/// By generator and id, to nine decimals: the portable kernels' last bits depend on the batch.
pub fn scores(records: &[Value]) -> Vec<String> {
    let digits = if imjudge_kernels::tuned_cpu_paths().is_empty() { 2 } else { 17 };
    let line = |record: &Value| {
        format!("{}{} {:.digits$}", record["generator"], record["id"], record["scores"]["overall"].as_f64().unwrap())
    };
    itertools::sorted(records.iter().map(line)).collect()
}

#[test]
fn merged_shards_and_replicas_give_the_scores_of_one_run() {
    let (folder, judge) = (project(24), obliging("qwen2-vl"));
    let score =
        |options: &str| imjudge(folder.path(), &format!("score items.jsonl {options}"), judge.path()).expect(0, &[]);
    score("--out whole");
    (0..3).for_each(|index| _ = score(&format!("--shard {index}/3 --out part{index}")));
    for shard in ["part0", "part1", "part2"].map(|name| records(&folder, name)) {
        assert!(!shard.is_empty() && shard.chunks(2).all(|pair| pair[0]["prompt"] == pair[1]["prompt"]));
    }
    command(&folder, "merge part2 part0 part1 --out merged").expect(0, &[]);
    assert_eq!(score("--device cpu,cpu --out replicas").messages.matches("loaded the judge").count(), 2);
    ["merged", "replicas"]
        .into_iter()
        .for_each(|run| assert_eq!(scores(&records(&folder, run)), scores(&records(&folder, "whole"))));
    score("--out merged").expect(0, &["24 of 24 items are already scored"]);

    command(&folder, "merge part0 part2 --out x").expect(1, &["missing: 1/3"]);
    score("--shard 3/3 --out part3");
    command(&folder, "merge part0 part1 part2 part3 --out x").expect(1, &["twice"]);
    score("--shard 1/3 --out other --max-pixels 900");
    command(&folder, "merge part0 other part2 --out x").expect(1, &["other has other settings", "--max-pixels"]);
    write_lines(folder.path().join("part1/scores.jsonl"), &records(&folder, "part1")[1..]);
    command(&folder, "merge part0 part1 part2 --out x").expect(1, &["part1 is unfinished"]);
    assert!(!folder.path().join("x").exists());
}
