//! The VIEScore authors' own rubric files, read from a user's checkout of their repository.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::file::{Order, Request, Rubric};
use crate::input::read_text;
use crate::item::Task;

const PREAMBLE: &str = "context_no_delimit.txt";

/// For each task: the file that says what the images are, the placeholder in its rubric, and the field that fills it.
const TASKS: [(Task, &str, &str, &str); 7] = [
    (Task::T2i, "one_image_gen_rule.txt", "<prompt>", "prompt"),
    (Task::Mie, "two_image_edit_rule.txt", "<instruction>", "prompt"),
    (Task::Tie, "two_image_edit_rule.txt", "<instruction>", "prompt"),
    (Task::Sdig, "subject_image_gen_rule.txt", "<prompt>", "prompt"),
    (Task::Sdie, "subject_image_edit_rule.txt", "<subject>", "subject_names"),
    (Task::Msdig, "multi_subject_image_gen_rule.txt", "<prompt>", "prompt"),
    (Task::Cig, "control_image_gen_rule.txt", "<prompt>", "prompt"),
];

/// `viescore` with the authors' texts in place of ours, and before the images, as they gave them to GPT-4o.
pub fn reword(viescore: Rubric, checkout: &Path) -> Result<Rubric> {
    let candidates = ["viescore/prompts_raw", "prompts_raw", ""].map(|inner| checkout.join(inner));
    let folder = candidates.into_iter().find(|folder| folder.join(PREAMBLE).exists()).with_context(|| {
        format!("{} is not a checkout of VIEScore: it has no viescore/prompts_raw/{PREAMBLE}", checkout.display())
    })?;
    let preamble = read_text(&folder.join(PREAMBLE))?;
    let rule = |name: &str| read_text(&folder.join("prompts_0shot").join(name));
    let ours = |name: &str, task| {
        viescore
            .requests
            .iter()
            .find(|request| request.name == name && request.is_for(task))
            .cloned()
            .context("a missing request")
    };

    let mut requests = Vec::new();
    for (task, images_file, placeholder, field) in TASKS {
        let rubric_file = format!("{task}_rule_SC.txt");
        let text = [preamble.clone(), rule(images_file)?, rule(&rubric_file)?].join("\n");
        ensure!(text.contains(placeholder), "{rubric_file} in {} has no {placeholder}", folder.display());
        let text = text.replace(placeholder, &format!("{{{{{field}}}}}"));
        requests.push(Request { tasks: vec![task], text, ..ours("sc", task)? });
    }
    requests.push(Request { text: [preamble, rule("rule_PQ.txt")?].join("\n"), ..ours("pq", Task::T2i)? });
    Ok(Rubric { order: Order::TextFirst, requests, ..viescore })
}
