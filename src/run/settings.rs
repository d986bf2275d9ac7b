//! `run.json`: everything that decides a score.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::judge::Identity;
use crate::metric::Metric;
use crate::record::Readout;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub judge: Identity,
    pub max_pixels: u64,
    pub readout: Readout,
    pub seed: u64,
    pub metric: Metric,
}

impl Settings {
    /// How `wanted` would score differently, in words. The same files in another place make no difference.
    pub fn differences(&self, wanted: &Self) -> Vec<String> {
        let mut found = Vec::new();
        let (judge, other) = (&self.judge, &wanted.judge);
        if judge.weights != other.weights {
            found.push(described("judge", Some(&judge.name), Some(&other.name)));
        }
        if judge.adapter_weights != other.adapter_weights {
            found.push(described("adapter", judge.adapter.as_deref(), other.adapter.as_deref()));
        }
        if self.metric.name() != wanted.metric.name() {
            found.push(described("metric", Some(self.metric.name()), Some(wanted.metric.name())));
        } else {
            compare("the metric's", &self.metric.meaning(), &wanted.metric.meaning(), &mut found);
        }
        let options = |settings: &Self| {
            let Self { judge, max_pixels, readout, seed, .. } = settings;
            json!({
                "--dtype": judge.dtype, "--quantize": judge.quantize, "--max-pixels": max_pixels,
                "--readout": readout, "--seed": seed,
            })
        };
        compare("", &options(self), &options(wanted), &mut found);
        found
    }
}

fn described(what: &str, stored: Option<&str>, wanted: Option<&str>) -> String {
    match (stored.unwrap_or("none"), wanted.unwrap_or("none")) {
        (stored, wanted) if stored == wanted => format!("the files of the {what} {stored} have changed"),
        (stored, wanted) => format!("the {what} was {stored}, and is now {wanted}"),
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
