//! `run.json`: everything that decides a score.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::judge::{Identity, Judges};
use crate::metric::Metric;
use crate::record::Readout;
use crate::shard::Shard;

/// The same for every judge, local or hosted, so that they see the same.
pub const DEFAULT_MAX_PIXELS: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    #[serde(flatten)]
    pub judges: Judges,
    pub max_pixels: u64,
    /// `None` for imported numbers, and until a hosted judge has shown whether it gives probabilities.
    pub readout: Option<Readout>,
    pub seed: u64,
    /// With its number of items.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<(Shard, usize)>,
    pub metric: Metric,
}

impl Settings {
    pub fn of(metric: Metric) -> Self {
        Self { judges: Judges::default(), max_pixels: DEFAULT_MAX_PIXELS, readout: None, seed: 0, shard: None, metric }
    }

    /// How `wanted` would score differently, in words. The same files in another place make no difference.
    pub fn differences(&self, wanted: &Self) -> Vec<String> {
        let (then, now) = (&self.judges, &wanted.judges);
        let mut found = then.judge.differences("judge", &now.judge);
        if then.text_judge.is_some() || now.text_judge.is_some() {
            let text_judge =
                |judges: &Judges| -> Identity { judges.text_judge.clone().unwrap_or(judges.judge.clone()) };
            found.extend(text_judge(then).differences("text judge", &text_judge(now)));
        }
        found.extend(then.embedder.iter().zip(&now.embedder).flat_map(|(then, now)| then.differences("embedder", now)));
        found.extend(self.differences_in_asking(wanted));
        let options = |settings: &Self, other: &Self| {
            let boxes = found.is_empty().then_some(settings.judges.boxes);
            let shard = settings.shard.map(|(shard, _)| shard.to_string());
            json!({"--readout": other.readout.and(settings.readout), "--seed": settings.seed, "--boxes": boxes, "--shard": shard})
        };
        let (then, now) = (options(self, wanted), options(wanted, self));
        compare("", &then, &now, &mut found);
        found
    }

    /// Those differences that are not the judge's: they would blur a comparison of judges.
    pub fn differences_in_asking(&self, wanted: &Self) -> Vec<String> {
        let mut found = Vec::new();
        if self.metric.name != wanted.metric.name {
            found.push(format!("the metric was {}, and is now {}", self.metric.name, wanted.metric.name));
        } else {
            compare("the metric's", &self.metric.meaning(), &wanted.metric.meaning(), &mut found);
        }
        compare("--max-pixels", &self.max_pixels.into(), &wanted.max_pixels.into(), &mut found);
        found
    }
}

fn compare(place: &str, stored: &Value, wanted: &Value, found: &mut Vec<String>) {
    let mut inside =
        |key: &dyn std::fmt::Display, stored, wanted| compare(format!("{place} {key}").trim(), stored, wanted, found);
    match (stored, wanted) {
        _ if stored == wanted => {}
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().for_each(|(key, value)| inside(key, value, &wanted[key]))
        }
        (Value::Array(stored), Value::Array(wanted)) if stored.len() == wanted.len() => {
            stored.iter().zip(wanted).zip(1..).for_each(|((stored, wanted), number)| inside(&number, stored, wanted));
        }
        _ if stored.to_string().len().max(wanted.to_string().len()) > 40 => found.push(format!("{place} has changed")),
        _ => found.push(format!("{place} was {stored}, and is now {wanted}").replace("null", "unset").replace('"', "")),
    }
}
