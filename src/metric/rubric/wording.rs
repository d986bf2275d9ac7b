//! Filling an item into a request: its pictures, its text, and the form of the reply.

use anyhow::{Result, ensure};

use super::file::{Reasoning, Request, Role, Rubric};
use crate::Item;
use crate::query::{Form, Part, Shape, Slot, SlotKind};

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

/// The reply `{"score": [7, 8], "reasoning": "…"}`, or a bare choice. Reasoning that follows the score is required
/// only if `explained`.
pub fn form(rubric: &Rubric, request: &Request, explained: bool) -> Form {
    let text = SlotKind::Text { max_tokens: rubric.max_reasoning_tokens };
    if !request.choices.is_empty() {
        let mut form = Form::bare(SlotKind::Choice(request.choices.clone()));
        form.slots.extend(explained.then(|| Slot { before: ", because".to_owned(), kind: text }));
        return form;
    }
    let [min, max] = request.scale;
    let score = ("score", Shape::Value(SlotKind::Number { min, max }).repeated(request.criteria.len()));
    let reasoning = ("reasoning", Shape::Value(text));
    match rubric.reasoning {
        Reasoning::Before => Form::json([reasoning, score]),
        Reasoning::After => Form { optional: usize::from(!explained), ..Form::json([score, reasoning]) },
    }
}
