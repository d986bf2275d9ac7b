//! From an item's answers to its record.

use indexmap::IndexMap;

use super::Metric;
use super::rubric::{Combine, Reasoning, Request};
use crate::query::{Answer, Failure, FailureKind, Filled};
use crate::record::{Criterion, Readout, Scores};
use crate::{Item, Record};

impl Metric {
    /// `answers` are those to [`Metric::queries`], in order. If any failed, the item has no score at all.
    pub fn record(&self, item: Item, answers: Vec<Answer>, readout: Readout) -> Record {
        match self.scored(&item, answers, readout) {
            Ok(record) => Record { item, ..record },
            Err(failure) => Record::unscored(item, failure),
        }
    }

    /// The reasons in the answers to [`Metric::explaining_queries`], by request.
    pub fn reasons(&self, item: &Item, answers: Vec<Answer>) -> Result<IndexMap<String, String>, Failure> {
        let requests = self.requests(item).into_iter().zip(answers);
        requests
            .map(|(request, answer)| Ok((request.name.clone(), self.split(request, &answer?).1.unwrap_or_default())))
            .collect()
    }

    fn scored(&self, item: &Item, answers: Vec<Answer>, readout: Readout) -> Result<Record, Failure> {
        let (requests, mut record) = (self.requests(item), Record::default());
        // By request, then by pass, then by criterion.
        let mut ratings = vec![Vec::new(); requests.len()];
        for (index, answer) in answers.into_iter().enumerate() {
            let request = requests[index % requests.len()];
            let named =
                |failure: Failure| Failure { message: format!("{}: {}", request.name, failure.message), ..failure };
            let filled =
                answer.map_err(|failure| if failure.kind == FailureKind::Image { failure } else { named(failure) })?;
            let (values, reasons) = self.split(request, &filled);
            if let Some(reasons) = reasons {
                record.reasons.entry(request.name.clone()).or_insert(reasons);
            }
            let criteria = values.iter().map(|filled| criterion(request, filled)).collect::<Result<Vec<_>, _>>();
            ratings[index % requests.len()].push(criteria.map_err(named)?);
        }

        for way in [Readout::Expected, Readout::Stated] {
            record.readouts.extend(self.scores(&requests, &ratings, way).map(|scores| (way, scores)));
        }
        let no_probabilities =
            || FailureKind::NotAnswering.because("the judge gave no probabilities; use --readout stated");
        record.scores = record.readouts.get(&readout).ok_or_else(no_probabilities)?.clone();
        for (request, passes) in requests.iter().zip(&ratings) {
            let over_passes = |index: usize| Criterion {
                stated: mean(passes.iter().map(|pass| Some(pass[index].stated))).expect("every pass states a value"),
                expected: mean(passes.iter().map(|pass| pass[index].expected)),
                valid_share: mean(passes.iter().map(|pass| pass[index].valid_share)),
            };
            let criteria = request.criteria.iter().enumerate().map(|(index, name)| (name.clone(), over_passes(index)));
            record.criteria.insert(request.name.clone(), criteria.collect());
        }
        Ok(record)
    }

    /// Each score is worked out within a pass, and then averaged over the passes. `None` if a value is lacking.
    fn scores(&self, requests: &[&Request], ratings: &[Vec<Vec<Criterion>>], readout: Readout) -> Option<Scores> {
        let value = |criterion: &Criterion| {
            if readout == Readout::Stated { Some(criterion.stated) } else { criterion.expected }
        };
        let mut by_score: IndexMap<&str, Vec<f64>> = IndexMap::new();
        for pass in 0..ratings[0].len() {
            let mut parts = Vec::new();
            for (request, passes) in requests.iter().zip(ratings) {
                let values: Vec<f64> = passes[pass].iter().map(value).collect::<Option<_>>()?;
                parts.push(request.combine.apply(&values) / request.divide_by.unwrap_or(1.0));
                by_score.entry(&request.name).or_default().extend(parts.last());
            }
            if let Some(combine) = self.rubric.overall {
                by_score.entry("overall").or_default().push(combine.apply(&parts));
            }
        }
        Some(by_score.into_iter().map(|(name, passes)| (name.to_owned(), Combine::Mean.apply(&passes))).collect())
    }

    /// An answer's values, and its reasons if it has any.
    fn split<'a>(&self, request: &Request, filled: &'a [Filled]) -> (&'a [Filled], Option<String>) {
        let count = request.criteria.len();
        let (values, reasons) = match self.rubric.reasoning {
            Reasoning::Before if request.choices.is_empty() => (&filled[1..], filled.first()),
            _ => (&filled[..count], filled.get(count)),
        };
        // The judge writes inside a JSON string, though not always by its rules.
        let unescape = |text: &str| serde_json::from_str(&format!("\"{text}\"")).unwrap_or_else(|_| text.to_owned());
        (values, reasons.map(|reasons| unescape(reasons.stated.trim())))
    }
}

fn mean(values: impl Iterator<Item = Option<f64>>) -> Option<f64> {
    Some(Combine::Mean.apply(&values.collect::<Option<Vec<_>>>()?))
}

fn criterion(request: &Request, filled: &Filled) -> Result<Criterion, Failure> {
    let valid_share = (!filled.distribution.is_empty()).then(|| filled.valid_share());
    if let Some(wanted) = request.choices.first() {
        // As in VQAScore: over the whole vocabulary, and the geometric mean for a choice of several tokens.
        let expected =
            filled.distribution.first().map(|outcome| (outcome.log_probability / outcome.tokens as f64).exp());
        return Ok(Criterion { stated: f64::from(filled.stated == *wanted), expected, valid_share });
    }
    let number = |text: &str| {
        text.parse::<f64>().map_err(|_| FailureKind::NotAnswering.because(format!("`{text}` is no number")))
    };
    let weighted =
        filled.distribution.iter().map(|outcome| Ok(number(&outcome.value)? * outcome.log_probability.exp()));
    let total = weighted.sum::<Result<f64, Failure>>()?;
    Ok(Criterion { stated: number(&filled.stated)?, expected: valid_share.map(|share| total / share), valid_share })
}
