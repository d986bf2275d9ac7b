//! The protocols with several steps, end to end, with a scripted judge.

use std::fs;

use serde_json::{Value, json};

use crate::common::*;
use crate::service::*;

/// Two generators' pictures (0 and 1) for one prompt.
fn one_prompt(fields: Value) -> tempfile::TempDir {
    let folder = project(2);
    let item = |index: usize| {
        let mut item = json!({"id": "p", "generator": (["good", "bad"][index]), "image": format!("{index}.png"), "prompt": "a red cube on a table"});
        item.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        item
    };
    write_lines(folder.path().join("items.jsonl"), &[item(0), item(1)]);
    folder
}

/// What follows the last `label` in the request's text.
fn after(request: &Request, label: &str) -> String {
    request.text().rsplit(label).next().unwrap().lines().next().unwrap().trim().to_owned()
}

fn score(record: &Value, name: &str) -> f64 {
    record["scores"][name].as_f64().unwrap_or_else(|| panic!("no {name} in {record}"))
}

#[test]
fn vq2_writes_and_filters_once_names_the_missed_words_and_follows_an_edit() {
    let service = Service::start(|request| match request.picture_number() {
        Some(picture) if request.text().contains("true of this image") => yes_with([0.8, 0.4][picture]),
        Some(picture) => yes_with(if picture == 1 && request.text().contains("red cube") { 0.155 } else { 0.9 }),
        None if request.wants("phrases").is_some() => {
            says(json!({"phrases": ["a red cube", "A Red Cube", "a table", "two gulls", "on"]}))
        }
        None if request.wants("question").is_some() => {
            says(json!({"question": format!("Which is {}?", after(request, "Answer:").len())}))
        }
        None => says(json!({"answer": if request.text().ends_with("10?") { "the red cube" } else { "table" }})),
    });
    let folder = one_prompt(json!({}));
    service.run(&folder, "score items.jsonl --metric vq2-vnli").expect(0, &[]);
    assert_eq!(service.requests().iter().filter(|request| request.picture().is_none()).count(), 1 + 3 + 3);
    let bad = &records(&folder, "run")[1];
    ["vq2", "vnli", "ensemble"]
        .into_iter()
        .zip([0.5275, 0.4, 0.46375])
        .for_each(|(name, value)| assert_close(score(bad, name), value, 1e-9));
    assert_eq!(bad["missed"], json!(["a red cube"]));
    let best = Rows::from(&folder, "rank run --links chosen");
    assert!(best.0.len() == 1 && best.0[0]["generator"] == "good");
    assert_eq!(
        fs::read(folder.path().join("chosen/00001-1-good-p.png")).unwrap(),
        fs::read(folder.path().join("0.png")).unwrap()
    );

    let (path, asked) = (folder.path().join("run/questions.jsonl"), service.requests().len());
    fs::write(&path, fs::read_to_string(&path).unwrap().replace("Which is 7?", "What is it on?")).unwrap();
    service.run(&folder, "score items.jsonl --metric vq2-vnli").expect(0, &["2 items in"]);
    service.run(&folder, "score items.jsonl --metric vq2 --out again --questions run/questions.jsonl").expect(0, &[]);
    let later = &service.requests()[asked..];
    assert!(later.len() == 2 + 4 && later[0].text().starts_with("What is it on?"));
}

#[test]
fn where_filtering_leaves_no_question_the_whole_prompt_is_asked_about() {
    let service = Service::start(|request| match request.picture() {
        Some(_) => yes_with(if request.text().contains("a red cube on a table") { 0.7 } else { 0.1 }),
        None => says(json!({"phrases": ["a sailor"], "elements": [], "facts": []})),
    });
    for (metric, name, value) in
        [("vq2", "vq2", 0.7), ("tifa", "tifa", 1.0), ("soft-tifa", "soft_tifa_am", 0.7), ("dsg", "dsg", 1.0)]
    {
        let folder = one_prompt(json!({}));
        assert!(
            service
                .run(&folder, &format!("score items.jsonl --metric {metric}"))
                .expect(0, &[])
                .out
                .contains("For 2 items no written question")
        );
        assert_close(score(&records(&folder, "run")[0], name), value, 1e-9);
        assert_eq!(records(&folder, "run")[0]["fallback"], true);
    }
}

#[test]
fn tifa_keeps_the_questions_that_the_text_answers_and_pools_accuracy_by_type() {
    let service = Service::start(|request| match (request.picture_number(), request.text()) {
        _ if request.wants("elements").is_some() => {
            says(json!({"elements": [{"words": "red", "type": "color"}, {"words": "table", "type": "object"}]}))
        }
        _ if request.wants("wrong").is_some() => says(
            json!({"question": format!("Which {}?", after(request, "Answer:").len()), "wrong": ["blue", "tan", "blue"]}),
        ),
        _ if request.wants("question").is_some() => {
            says(json!({"question": format!("Is there {}?", after(request, "Element:"))}))
        }
        (None, text) if text.contains("word or two") => says("Red."),
        (picture, text) if text.contains("letter") => says(if picture == Some(1) { "A. blue" } else { "B" }),
        _ => says("Yes."),
    });
    let folder = one_prompt(json!({}));
    let rows = Rows::of(service.run(&folder, "score items.jsonl --metric tifa --format json").expect(0, &[]));
    let questions = &read_lines(folder.path().join("run/questions.jsonl"))[0]["questions"];
    assert_eq!(
        questions.as_array().unwrap().iter().map(|own| &own["question"]).collect::<Vec<_>>(),
        ["Is there red?", "Which 3?", "Is there table?"]
    );
    assert_eq!(questions[1]["choices"], json!(["blue", "red", "tan"]));
    assert_close(rows.value("generator=bad,score=tifa"), 2.0 / 3.0, 1e-12);
    assert_eq!(
        ["color", "object"].map(|kind| rows.value(&format!("generator=bad,score=accuracy_by_type,category={kind}"))),
        [0.5, 1.0]
    );
}

#[test]
fn soft_tifa_takes_both_means_of_the_right_answers_probabilities() {
    let two = json!({"token": "Two", "logprob": 0.3f64.ln(), "top_logprobs": [{"token": "2", "logprob": 0.2f64.ln()}, {"token": "three", "logprob": 0.25f64.ln()}]});
    let service = Service::start(move |request| match request.text().starts_with("How many") {
        true => completes("m", json!({"message": {"content": "Two"}, "logprobs": {"content": [two]}})),
        false => yes_with(0.125),
    });
    let folder = project(1);
    let questions = json!({"prompt": "two cubes", "atom_count": 3, "vqa_list": [["How many cubes?", "two"], ["Any cubes?", "Yes"]], "skills": ["count", "object"]});
    write_files(
        &folder,
        &[("geneval2.jsonl", questions.to_string()), ("images.json", json!({"two cubes": "0.png"}).to_string())],
    );
    let rows =
        Rows::of(service.run(&folder, "score images.json --metric soft-tifa --questions geneval2.jsonl --format json"));
    for (wanted, value) in [
        ("score=soft_tifa_am", 0.3125),
        ("score=soft_tifa_gm", 0.25),
        ("score=by_skill,category=count", 0.5),
        ("score=gm_by_atom_count,category=3", 0.25),
    ] {
        assert_close(rows.value(wanted), value, 1e-9);
    }
}

#[test]
fn dsg_zeroes_a_question_whose_direct_parent_failed_and_no_further() {
    let facts = ["cube", "red cube", "cube on table"].map(|words| json!({"words": words, "type": "entity"}));
    let service = Service::start(move |request| match request.picture_number() {
        Some(picture) => says(if picture == 1 && request.text().starts_with("cube?") { "no" } else { "yes" }),
        None if request.wants("facts").is_some() => says(json!({"facts": facts})),
        None if request.wants("question").is_some() => says(json!({"question": after(request, "Fact:") + "?"})),
        None => says(json!({"needs": [request.wants("needs").unwrap()["items"]["maximum"]]})),
    });
    let folder = one_prompt(json!({}));
    service.run(&folder, "score items.jsonl --metric dsg").expect(0, &[]);
    let found = records(&folder, "run");
    assert_eq!(
        [score(&found[0], "dsg"), score(&found[1], "dsg"), score(&found[1], "dsg_no_dependency")],
        [1.0, 1.0 / 3.0, 2.0 / 3.0]
    );
    assert!(command(&folder, "explain run --worst 1").expect(0, &[]).out.contains("missed: cube\n"));
}

#[test]
fn failure_modes_look_without_the_prompt_and_judge_without_the_image() {
    let service = Service::start(|request| match request.picture_number() {
        Some(picture) => says(["It is red.", "It is green."][picture]),
        None if request.wants("questions").is_some() => {
            says(json!({"questions": ["What color is the cube?", "Is it a red cube on a table?"]}))
        }
        None if request.text().contains("The image fails. ") => says(json!({"severity": 8, "reason": "Green."})),
        None if request.wants("severity").is_some() => says(json!({"severity": 0, "reason": "Fine."})),
        None if request.text().contains("They answered") => {
            says(if request.text().contains("green") { "No" } else { "Yes" })
        }
        None => says(json!({"topics": ["Colour attribute binding", "spatial relation"]})),
    });
    for (fields, modes) in
        [(json!({"failure_mode": "color attribute-binding", "human_labels": 1.0}), 1), (json!({}), 2)]
    {
        let folder = one_prompt(fields);
        let table = service.run(&folder, "score items.jsonl --metric failure-modes").expect(0, &[]).out;
        assert!(table.contains("Colour attribute binding") && table.contains("mean over categories"), "{table}");
        let bad = &records(&folder, "run")[1];
        assert_eq!(
            (score(bad, "success"), score(bad, "severity"), &bad["reasons"]["Colour attribute binding"]),
            (0.0, 8.0, &json!("Green."))
        );
        assert_eq!(bad["checks"].as_array().unwrap().len(), modes);
        if modes == 1 {
            let rows = Rows::from(&folder, "agree run --human items.jsonl --by category");
            assert_eq!(
                ["accuracy", "majority_baseline"].map(|name| rows.value(&format!("category=all,statistic={name}"))),
                [0.5, 1.0]
            );
        }
    }
    assert!(
        service
            .requests()
            .iter()
            .all(|request| request.picture().is_some() != request.text().contains("a red cube on a table"))
    );
    service
        .run(one_prompt(json!({"failure_mode": "Vibes"})), "score items.jsonl --metric failure-modes")
        .expect(3, &["`Vibes` is no failure mode"]);
}

#[test]
fn aesbench_marks_choices_grades_interpretations_and_exports_the_four_files() {
    let service = Service::start(|request| match request.text() {
        text if request.wants("grade").is_some() => says(json!({"grade": if text.contains("cover") { 0 } else { 2 }})),
        text if text.contains("letter") => says("Answer: A"),
        _ => says("The light is soft."),
    });
    let folder = project(1);
    let entry = json!({
        "AesP_data": {"Question": "Is it sharp?", "Options": "A) Yes. B) No.", "Answer": "A", "Dimension": "technical quality"},
        "AesE_data": {"Question": "What mood?", "Options": "A) Calm\nB) Plan B) of fear"},
        "AesA1_data": {"Question": "How is it?", "Options": "A) High\nB) Medium\nC) Low", "Answer": "Low"},
        "AesI_data": {"Question": "Why is it low?", "Answer": "Harsh light."},
        "source": "AGIs",
    });
    write_files(
        &folder,
        &[
            ("bench/AesBench_evaluation.json", json!({"x.png": entry}).to_string().into_bytes()),
            ("bench/images/x.png", fs::read(folder.path().join("0.png")).unwrap()),
        ],
    );
    let rows = Rows::of(
        service.run(&folder, "score bench/AesBench_evaluation.json --metric aesbench --format json").expect(0, &[]),
    );
    let expected = [
        ("score=accuracy,category=all", 0.5),
        ("score=accuracy_by_dimension,category=AesP technical quality", 1.0),
        ("score=accuracy_by_question_type,category=AesP Yes-No", 1.0),
        ("score=accuracy_by_source,category=AesA AGIs", 0.0),
        ("score=recall_by_grade,category=AesA Low", 0.0),
        ("score=interpretation,category=all", 4.0 / 3.0),
    ];
    expected.into_iter().for_each(|(wanted, value)| assert_close(rows.value(wanted), value, 1e-12));
    for (part, reply) in
        [("AesP", "A) Yes."), ("AesE", "A) Calm"), ("AesA1", "A) High"), ("AesI", "The light is soft.")]
    {
        let file: Value =
            imjudge_models::read_json(&folder.path().join(format!("run/submission/test_{part}.json"))).unwrap();
        assert_eq!(file, json!({"x.png": {format!("{part}_response"): reply}}));
    }
}

#[test]
fn artifact_boxes_come_back_in_the_originals_pixels_from_each_convention() {
    let service = Service::start(|request| match request.text() {
        text if text.contains("box_2d\"") && text.contains("top, left") => {
            says(json!({"artifacts": [{"box_2d": [0, 0, 300, 475]}]}))
        }
        text if text.contains("of the 20 by 15 image") => says("```json\n[{\"bbox_2d\": [0, 0, 9.5, 4.5]},]\n```"),
        _ if request.wants("explanation").is_some() => says(json!({"explanation": "An extra finger."})),
        _ => yes_with([0.75, 0.25][request.picture_number().unwrap()]),
    });
    let folder = project(2);
    image::GrayImage::from_fn(40, 30, |x, y| [u8::from(x < 10 && y < 10)].into())
        .save(folder.path().join("mask.png"))
        .unwrap();
    let truths = [
        json!({"bboxes": [[0, 0, 9, 9]]}),
        json!({"polygons": "[[0, 0, 9, 0, 9, 9, 0, 9]]"}),
        json!({"mask": "mask.png"}),
    ];
    for (index, (mut item, boxes)) in truths.into_iter().zip(["pixels", "thousandths-y-first", "pixels"]).enumerate() {
        (item["image"], item["has_artifacts"]) = (json!("0.png"), json!(true));
        write_lines(folder.path().join("items.jsonl"), &[item, json!({"image": "1.png", "has_artifacts": "TRUE"})]);
        let rows = Rows::of(service.run(
            &folder,
            &format!(
                "score items.jsonl --metric artifacts --max-pixels 300 --boxes {boxes} --out {index} --format json"
            ),
        ));
        assert_eq!(records(&folder, &index.to_string())[0]["boxes"], json!([[0.0, 0.0, 19.0, 9.0]]));
        let expected = [
            ("iou", 0.5),
            ("pixel_f1", 2.0 / 3.0),
            ("pooled_pixel_f1", 2.0 / 3.0),
            ("iou_two_class", (0.5 + 1000.0 / 1100.0) / 2.0),
            ("accuracy", 0.5),
            ("f1,category=artifact", 2.0 / 3.0),
        ];
        expected
            .into_iter()
            .for_each(|(score, value)| assert_close(rows.value(&format!("score={score}")), value, 1e-12));
    }
    fs::write(folder.path().join("pairs.csv"), "clean,flawed\n1.png,0.png\n").unwrap();
    assert_eq!(
        Rows::of(service.run(&folder, "score pairs.csv --metric artifacts --max-pixels 300 --out pairs --format json"))
            .value("score=pair_accuracy"),
        1.0
    );
}

#[test]
fn every_metric_runs_on_a_local_judge_with_a_text_only_judge_beside_it() {
    let (folder, judge) = (one_prompt(json!({"question": "Why?"})), obliging("qwen2-vl"));
    for metric in ["vq2-vnli", "tifa", "dsg", "aesbench", "artifacts"] {
        let words = format!(
            "score items.jsonl --metric {metric} --out {metric} --text-judge {}",
            fixture("qwen3-text").display()
        );
        imjudge(folder.path(), &words, judge.path()).expect(0, &["loaded the text judge"]);
    }
    imjudge(folder.path(), "score items.jsonl --metric tifa --out tifa", judge.path())
        .expect(1, &["the text judge was"]);
    imjudge(folder.path(), "score items.jsonl", fixture("llama-text")).expect(1, &["--text-judge"]);
}

#[test]
fn a_protocols_wording_can_be_replaced_from_a_file() {
    let (folder, service) = (one_prompt(json!({})), Service::start(|_| yes_with(0.6)));
    fs::write(folder.path().join("mine.toml"), "protocol = 'vnli'\nentailment = 'Is it {{prompt}}?'").unwrap();
    service.run(&folder, "score items.jsonl --metric mine.toml").expect(0, &[]);
    assert_eq!(service.requests()[0].text(), "Is it a red cube on a table?");
}
