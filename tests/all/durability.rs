//! Kills and full disks. `IMJUDGE_KILLS` sets the length of the series.
#![cfg(unix)]

use std::fs;
use std::process::{Command, Stdio};
use std::time::Instant;

use rand::{Rng, SeedableRng};
use serde_json::json;

use crate::common::*;

#[test]
fn runs_that_are_killed_at_random_moments_end_as_an_undisturbed_one() {
    let mut left: u32 = std::env::var("IMJUDGE_KILLS").map_or(16, |count| count.parse().unwrap());
    let (folder, judge, mut random) = (project(120), obliging("qwen2-vl"), rand_chacha::ChaCha8Rng::seed_from_u64(7));
    let questions = (0..60).map(|id| json!({"prompt": format!("circle p{id}"), "questions": [{"question": "Is it red?"}, {"question": "A circle?", "parents": [1]}]}));
    write_lines(folder.path().join("questions.jsonl"), &questions.collect::<Vec<_>>());
    let metrics = ["viescore", "soft-tifa --questions questions.jsonl"].map(|metric| {
        let (start, words) = (Instant::now(), format!("score items.jsonl --metric {metric} --out run"));
        imjudge(folder.path(), &words, judge.path()).expect(0, &[]);
        let (time, whole) = (start.elapsed(), records(&folder, "run"));
        fs::remove_dir_all(folder.path().join("run")).unwrap();
        (words, time, whole)
    });
    for (words, time, whole) in metrics.iter().cycle() {
        for _ in 0..left.min(4) {
            let mut command = program(folder.path());
            let mut child = command
                .args(words.split_whitespace())
                .arg("--judge")
                .arg(judge.path())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap();
            std::thread::sleep(time.mul_f64(random.random_range(0.0..0.6)));
            Command::new("kill")
                .args([["-KILL", "-INT"][random.random_range(0..2)], &child.id().to_string()])
                .status()
                .unwrap();
            left -= u32::from(child.wait().unwrap().code().inspect(|status| assert_eq!(*status, 0)).is_none());
        }
        imjudge(folder.path(), words, judge.path()).expect(0, &[]);
        let ended = records(&folder, "run");
        // The portable kernels' last bits depend on the batch.
        assert!(ended.len() == whole.len() && (imjudge_kernels::tuned_cpu_paths().is_empty() || ended == *whole));
        fs::remove_dir_all(folder.path().join("run")).unwrap();
        if left == 0 {
            return;
        }
    }
}

#[test]
fn a_full_disk_stops_the_run_with_its_records_whole() {
    let (folder, judge) = (project(40), obliging("qwen2-vl"));
    // Past this size, a write fails part of the way as it does on a full disk.
    let limited = format!(
        "trap '' XFSZ; ulimit -f 16; exec {} score items.jsonl --judge {}",
        env!("CARGO_BIN_EXE_imjudge"),
        judge.path().display()
    );
    finish(Command::new("bash").args(["-c", &limited]).current_dir(&folder))
        .expect(1, &["scores.jsonl", "they are kept"]);
    let kept = records(&folder, "run").len();
    imjudge(folder.path(), "score items.jsonl", judge.path())
        .expect(0, &[&format!("{kept} of 40 items are already scored")]);

    let whole = records(&folder, "run");
    finish(Command::new("bash").args(["-c", &limited]).current_dir(&folder)).expect(1, &["scores.jsonl.partial"]);
    assert!(records(&folder, "run") == whole && !folder.path().join("run/scores.jsonl.partial").exists());
}
