//! The prompt that Automatic1111 or ComfyUI saved inside a PNG.

use std::io::BufReader;
use std::path::Path;

use anyhow::{Result, bail};
use itertools::Itertools;
use serde_json::Value;

const MAX_TEXT_BYTES: usize = 16 << 20;
/// The most nodes looked at for one sampler, which also ends a cycle.
const MAX_NODES: usize = 256;

/// `None` for any other file, and for a broken one, which is reported when it is decoded.
pub fn prompt_in(path: &Path) -> Result<Option<String>> {
    let Some(texts) = texts(path) else { return Ok(None) };
    let text = |keyword| texts.iter().find(|(key, _)| key == keyword).map(|(_, text)| text);
    if let Some(parameters) = text("parameters") {
        let lines =
            parameters.lines().take_while(|line| !line.starts_with("Negative prompt:") && !line.starts_with("Steps: "));
        return Ok(Some(lines.collect_vec().join("\n")));
    }
    match text("prompt").map(|text| (serde_json::from_str(&text.replace(": NaN", ": null")), text)) {
        Some((Ok(graph @ Value::Object(_)), _)) => positive_prompt(&graph),
        other => Ok(other.map(|(_, text)| text.clone())),
    }
}

fn texts(path: &Path) -> Option<Vec<(String, String)>> {
    let mut reader = png::Decoder::new(BufReader::new(std::fs::File::open(path).ok()?)).read_info().ok()?;
    let collect = |info: &png::Info| {
        let plain = info.uncompressed_latin1_text.iter().map(|chunk| Some((chunk.keyword.clone(), chunk.text.clone())));
        let packed = info.compressed_latin1_text.iter().cloned().map(|mut chunk| {
            let text = chunk.decompress_text_with_limit(MAX_TEXT_BYTES).and_then(|()| chunk.get_text());
            Some((chunk.keyword, text.ok()?))
        });
        let international = info.utf8_text.iter().cloned().map(|mut chunk| {
            let text = chunk.decompress_text_with_limit(MAX_TEXT_BYTES).and_then(|()| chunk.get_text());
            Some((chunk.keyword, text.ok()?))
        });
        plain
            .chain(packed)
            .chain(international)
            .flatten()
            .filter(|(key, _)| key == "parameters" || key == "prompt")
            .collect_vec()
    };
    // Text may also follow the pixels.
    if collect(reader.info()).is_empty() {
        reader.finish().ok()?;
    }
    Some(collect(reader.info()))
}

/// The text that the samplers' `positive` links lead to. The graph's first text may be the negative prompt.
fn positive_prompt(graph: &Value) -> Result<Option<String>> {
    let nodes = graph.as_object().into_iter().flat_map(|nodes| nodes.values());
    let starts = nodes.filter_map(|node| match node["class_type"].as_str() {
        Some("BasicGuider") => node["inputs"].get("conditioning"),
        _ => node["inputs"].get("positive"),
    });
    let prompts = starts.map(|link| texts_behind(graph, link)).filter(|text| !text.is_empty()).unique().collect_vec();
    match &prompts[..] {
        [first, second, ..] => bail!(
            "its workflow has several prompts, `{first:.40}` and `{second:.40}`; put the right one in a .txt file beside it"
        ),
        _ => Ok(prompts.into_iter().next()),
    }
}

fn texts_behind(graph: &Value, link: &Value) -> String {
    const FOLLOWED: [&str; 8] =
        ["positive", "conditioning", "text", "t5xxl", "prompt", "string", "value", "populated_text"];
    let (mut open, mut texts) = (vec![link], Vec::new());
    for _ in 0..MAX_NODES {
        let Some(next) = open.pop() else { break };
        texts.extend(next.as_str());
        let inputs = crate::item::text_of(&next[0]).and_then(|node| graph[node]["inputs"].as_object());
        let followed =
            inputs.into_iter().flatten().filter(|(name, _)| FOLLOWED.iter().any(|start| name.starts_with(start)));
        open.extend(followed.map(|(_, input)| input).rev());
    }
    texts.into_iter().map(str::trim).filter(|text| !text.is_empty()).unique().join(", ")
}
