//! Turning an item into queries, and their answers into scores. A metric never knows which judge answers.

mod authors;
mod examples;
mod rubric;
mod scoring;
mod wording;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::Item;
use crate::input::read_text;
use crate::query::{Failure, FailureKind, Part, Query, Sampling};
use examples::Examples;
use rubric::{Order, Request, Rubric};

const BUILT_IN: [(&str, &str); 3] = [
    ("viescore", include_str!("../../prompts/viescore.toml")),
    ("editscore", include_str!("../../prompts/editscore.toml")),
    ("vqascore", include_str!("../../prompts/vqascore.toml")),
];

/// All of it is stored in `run.json`, so a run can be explained without the files that it was made from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metric {
    rubric: Rubric,
    examples: Option<Examples>,
}

impl Metric {
    /// `name` is that of a built-in metric, or the path of a rubric file.
    pub fn open(name: &str) -> Result<Self> {
        let path = Path::new(name);
        let rubric = match BUILT_IN.iter().find(|built_in| built_in.0.eq_ignore_ascii_case(name)) {
            Some((name, text)) => Rubric::parse(text, name)?,
            None if path.is_file() => {
                Rubric::parse(&read_text(path)?, &path.file_stem().unwrap_or_default().to_string_lossy())
                    .with_context(|| format!("cannot use the rubric {name}"))?
            }
            None => bail!(
                "`{name}` is neither a rubric file nor a built-in metric: {}",
                BUILT_IN.map(|metric| metric.0).join(", ")
            ),
        };
        Ok(Self { rubric, examples: None })
    }

    /// Takes the wording from a checkout of the VIEScore authors' repository.
    pub fn with_authors_rubrics(self, checkout: &Path) -> Result<Self> {
        ensure!(
            self == Self::open("viescore")?,
            "--rubrics holds the wording of viescore, so it needs --metric viescore"
        );
        Ok(Self { rubric: authors::reword(self.rubric, checkout)?, ..self })
    }

    pub fn with_examples(self, path: &Path) -> Result<Self> {
        Ok(Self { examples: Some(Examples::read(path, &self.rubric)?), ..self })
    }

    pub fn with_samples(mut self, samples: u32) -> Result<Self> {
        self.rubric.samples = samples;
        self.rubric.check().with_context(|| format!("cannot take {samples} samples of {}", self.rubric.name))?;
        Ok(self)
    }

    pub fn name(&self) -> &str {
        &self.rubric.name
    }

    /// What two runs must agree on. The examples' pictures count by their content, in each item's fingerprint.
    pub fn meaning(&self) -> serde_json::Value {
        serde_json::json!({"rubric": self.rubric, "examples": self.examples.as_ref().map(Examples::meaning)})
    }

    /// The score that ranks items and generators.
    pub fn main_score(&self) -> &str {
        if self.rubric.overall.is_some() { "overall" } else { &self.rubric.requests[0].name }
    }

    /// The queries for one item: its requests, once for each sample.
    pub fn queries(&self, item: &Item, seed: u64) -> Result<Vec<Query>, Failure> {
        self.passes(item, seed, self.rubric.samples, false)
    }

    /// The first pass again, going on to the reasons.
    pub fn explaining_queries(&self, item: &Item, seed: u64) -> Result<Vec<Query>, Failure> {
        self.passes(item, seed, 1, true)
    }

    fn requests(&self, item: &Item) -> Vec<&Request> {
        self.rubric.requests.iter().filter(|request| request.is_for(item.task)).collect()
    }

    fn passes(&self, item: &Item, seed: u64, count: u32, explained: bool) -> Result<Vec<Query>, Failure> {
        let temperature = self.rubric.temperature;
        let build = || {
            let requests = self.requests(item);
            // An overall score from only some of its parts would not be that score.
            let is_missing = |other: &&Request| requests.iter().all(|request| request.name != other.name);
            let is_whole =
                self.rubric.overall.is_none() || !self.rubric.requests.iter().any(|other| is_missing(&other));
            ensure!(!requests.is_empty() && is_whole, "{} does not cover the task {}", self.name(), item.task);
            let mut queries = Vec::new();
            for pass in 0..count {
                let sampling =
                    (temperature > 0.0).then_some(Sampling { temperature, seed: seed.wrapping_add(pass.into()) });
                for request in &requests {
                    let form = wording::form(&self.rubric, request, explained);
                    queries.push(Query { parts: self.parts(request, item)?, form, may_merge_images: true, sampling });
                }
            }
            Ok(queries)
        };
        build().map_err(|error| FailureKind::Input.because(error))
    }

    fn parts(&self, request: &Request, item: &Item) -> Result<Vec<Part>> {
        let mut parts =
            self.examples.as_ref().map_or(Ok(Vec::new()), |examples| examples.parts(&self.rubric, request))?;
        let (text, images) =
            (wording::fill(&request.text, |name| wording::field(item, name))?, wording::images(request, item)?);
        let place = parts.len() + if self.rubric.order == Order::ImagesFirst { images.len() } else { 0 };
        parts.extend(images);
        parts.insert(place, Part::Text(text));
        Ok(parts)
    }
}
