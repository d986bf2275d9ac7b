//! Checkpoints and adapters that cannot be used, and `pull` and `doctor`.

use std::fs;
use std::path::Path;

use candle_core::{Device, Tensor, safetensors};
use serde_json::json;

use crate::common::*;

#[track_caller]
fn assert_refused(judge: &Path, options: &str, causes: &[&str]) {
    let folder = project(1);
    imjudge(folder.path(), &format!("score items.jsonl {options}"), judge).expect(1, causes);
    assert!(fs::read(folder.path().join("run/scores.jsonl")).unwrap_or_default().is_empty());
}

fn edit_tensors(path: &Path, edit: impl Fn(String, Tensor) -> Option<(String, Tensor)>) {
    let tensors = safetensors::load(path, &Device::Cpu).unwrap();
    safetensors::save(&tensors.into_iter().filter_map(|(name, tensor)| edit(name, tensor)).collect(), path).unwrap();
}

#[test]
fn a_missing_or_cut_file_is_named() {
    let shard = imjudge_models::weight_files(&fixture("qwen2.5-vl")).unwrap().remove(1);
    for name in ["config.json", "tokenizer.json", "chat_template.jinja", &shard] {
        let judge = copy_of("qwen2.5-vl");
        fs::remove_file(judge.path().join(name)).unwrap();
        assert_refused(judge.path(), "", &[name]);
    }
    let judge = copy_of("qwen2.5-vl");
    fs::File::options().write(true).open(judge.path().join(&shard)).unwrap().set_len(5000).unwrap();
    assert_refused(judge.path(), "", &[&shard, "not a whole safetensors file"]);
    assert_refused(Path::new("./no/such/folder"), "", &["neither a folder nor a hub id"]);
    assert_refused(Path::new("nobody/nothing"), "", &["downloads are off", "imjudge pull"]);
}

#[test]
fn what_is_not_supported_is_refused_with_what_is() {
    let cases = [
        ("model_type", json!("gemma3"), ["`gemma3`", "qwen3_vl", "llava_onevision"]),
        ("quantization_config", json!({"quant_method": "awq"}), ["awq", "bf16", "--quantize"]),
    ];
    for (key, value, causes) in cases {
        let judge = copy_of("qwen3-vl");
        edit_json(judge.path().join("config.json"), |config| config[key] = value);
        assert_refused(judge.path(), "", &causes);
    }
    let judge = copy_of("qwen3-vl");
    edit_tensors(&judge.path().join("model.safetensors"), |name, tensor| {
        (!name.contains("1.self_attn.q_norm")).then_some((name, tensor))
    });
    assert_refused(judge.path(), "", &["lack the tensor", "q_norm"]);
}

#[test]
fn a_model_too_large_for_memory_is_refused_before_its_weights_are_looked_for() {
    let judge = copy_of("qwen3-vl");
    fs::remove_file(judge.path().join("model.safetensors")).unwrap();
    edit_json(judge.path().join("config.json"), |config| {
        config["text_config"]["intermediate_size"] = json!(1u64 << 36)
    });
    assert_refused(judge.path(), "", &["needs about", "is free", "--quantize", "SmolVLM-500M"]);
}

#[test]
fn an_adapter_that_would_change_nothing_or_fits_nothing_is_refused() {
    type Edit = fn(String, Tensor) -> Option<(String, Tensor)>;
    let faults: [(Edit, &str); 3] = [
        (|name, tensor| Some((name.replace("layers", "stages").replace("visual", "eye"), tensor)), "match nothing"),
        (
            |name, tensor| {
                Some((name.clone(), if name.contains("lora_B") { tensor.zeros_like().unwrap() } else { tensor }))
            },
            "every lora_B is zero",
        ),
        (|name, tensor| Some((name, Tensor::cat(&[&tensor, &tensor], 1).unwrap())), "for another model"),
    ];
    for (edit, cause) in faults {
        let adapter = copy_of("lora");
        edit_tensors(&adapter.path().join("adapter_model.safetensors"), edit);
        assert_refused(&fixture("qwen3-vl"), &format!("--adapter {}", adapter.path().display()), &[cause]);
    }
}

#[test]
fn a_pulled_folder_holds_the_judge_and_its_adapter_and_doctor_checks_it() {
    let folder = tempfile::tempdir().unwrap();
    let (base, adapter, pulled) = (fixture("qwen2.5-vl"), fixture("dora"), folder.path().join("judge"));
    let pull =
        || finish(program(folder.path()).arg("pull").arg(&base).arg("--adapter").arg(&adapter).args(["--to", "judge"]));
    pull().expect(0, &["SHA256SUMS"]);
    pull().expect(0, &[]);
    Expected::read("dora").assert_matched_by(&mut load(&pulled, &in_f32(), None), "pulled");

    let doctor = || finish(program(folder.path()).args(["doctor", "judge"]));
    // Random weights pass every check but the last.
    let report = doctor().expect(1, &["matching picture"]).out;
    assert!(
        ["device", "kernels", "files match", "bf16", "q4", "fits"].iter().all(|text| report.contains(text)),
        "{report}"
    );
    fs::write(pulled.join("tokenizer.json"), "{}").unwrap();
    doctor().expect(1, &["tokenizer.json: it does not match its checksum"]);
    pull().expect(1, &["tokenizer.json is not this judge's"]);
    fs::write(pulled.join("notes.txt"), "mine").unwrap();
    pull().expect(1, &["already holds notes.txt"]);
}
