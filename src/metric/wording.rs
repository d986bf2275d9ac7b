//! Filling an item into a request: its pictures, its text, and the form of the reply.

use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use regex::Regex;
use serde_json::Value;

use super::rubric::{Reasoning, Request, Role, Rubric};
use crate::Item;
use crate::query::{Form, Part, Slot, SlotKind};

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{\{\s*([\w-]+)\s*\}\}").expect("it is valid"));

/// Replaces each `{{name}}` in one pass, so that what is filled in is never read as a placeholder itself.
pub fn fill(template: &str, value_of: impl Fn(&str) -> Result<String>) -> Result<String> {
    let (mut filled, mut done) = (String::new(), 0);
    for found in PLACEHOLDER.captures_iter(template) {
        let whole = found.get_match();
        filled.extend([&template[done..whole.start()], &value_of(&found[1])?]);
        done = whole.end();
    }
    Ok(filled + &template[done..])
}

/// The text of an item's field, as a rubric's placeholder names it.
pub fn field(item: &Item, name: &str) -> Result<String> {
    let text = match name {
        // Subject-driven benchmarks mark the subject with a token that only the generator understands.
        "prompt" if !item.subjects.is_empty() => item.prompt.as_ref().map(|prompt| prompt.replace("<token> ", "")),
        "prompt" => item.prompt.clone(),
        "subject_names" => Some(item.subject_names.join(" and ").replace('_', " ")).filter(|names| !names.is_empty()),
        "category" => item.category.clone(),
        _ => item.extra.get(name).filter(|value| !value.is_null()).map(|value| match value {
            Value::String(text) => text.clone(),
            other => other.to_string(),
        }),
    };
    text.with_context(|| format!("the metric needs the field `{name}`, which this item lacks"))
}

pub fn images(request: &Request, item: &Item) -> Result<Vec<Part>> {
    let part = |role: &Role| {
        let files = match role {
            Role::Image => vec![item.image.clone()],
            Role::Source => item.source.iter().cloned().collect(),
            Role::Subjects => item.subjects.clone(),
            Role::Control => item.control.iter().cloned().collect(),
        };
        ensure!(
            !files.is_empty(),
            "for the task {} the metric needs the field `{role}`, which this item lacks",
            item.task
        );
        Ok(Part::Image(files))
    };
    request.images.iter().map(part).collect()
}

/// The reply `{"score": [7, 8], "reasoning": "…"}`, or a bare choice. Reasoning that follows the score is left out
/// unless `explained`.
pub fn form(rubric: &Rubric, request: &Request, explained: bool) -> Form {
    let slot = |before: &str, kind| Slot { before: before.to_owned(), kind };
    let reasoning = |before| slot(before, SlotKind::Text { max_tokens: rubric.max_reasoning_tokens });
    if !request.choices.is_empty() {
        let mut form = Form::bare(SlotKind::Choice(request.choices.clone()));
        form.slots.extend(explained.then(|| reasoning(", because")));
        return form;
    }
    let [min, max] = request.scale;
    let numbers = |opening| {
        (0..request.criteria.len())
            .map(move |index| slot(if index == 0 { opening } else { ", " }, SlotKind::Number { min, max }))
    };
    const BETWEEN: &str = r#"], "reasoning": ""#;
    let (slots, closing) = match (rubric.reasoning, explained) {
        (Reasoning::Before, _) => {
            ([reasoning(r#"{"reasoning": ""#)].into_iter().chain(numbers(r#"", "score": ["#)).collect(), "]}")
        }
        (Reasoning::After, true) => (numbers(r#"{"score": ["#).chain([reasoning(BETWEEN)]).collect(), r#""}"#),
        (Reasoning::After, false) => (numbers(r#"{"score": ["#).collect(), BETWEEN),
    };
    Form { slots, closing: closing.to_owned() }
}
