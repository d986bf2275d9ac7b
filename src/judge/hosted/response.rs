//! What a service's response means: a reply, a failed item, a reason to wait, or a reason to stop.

use std::time::{Duration, SystemTime};

use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::judge::reply::{self, Said};
use crate::query::{Answer, FailureKind, Form, Traced};

const OUT_OF_CREDIT: [&str; 5] =
    ["insufficient_quota", "credit_balance_exhausted", "spend_limit_exceeded", "credit balance is too low", "perday"];
const FILTERED: [&str; 4] =
    ["content_filter", "content_policy_violation", "invalid_prompt", "responsibleaipolicyviolation"];

#[derive(Deserialize)]
pub struct Completion {
    model: Option<String>,
    system_fingerprint: Option<String>,
    choices: Vec<Choice>,
    usage: Option<Value>,
}

#[derive(Deserialize)]
struct Choice {
    message: Option<Message>,
    finish_reason: Option<String>,
    logprobs: Option<LogProbabilities>,
}

#[derive(Deserialize)]
struct Message {
    content: Option<String>,
    refusal: Option<String>,
}

#[derive(Deserialize)]
struct LogProbabilities {
    content: Option<Vec<Traced>>,
}

/// A line of `replies.jsonl`: one reply that was paid for.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Receipt {
    /// The model that was asked for, and the one that the service says answered.
    pub judge: String,
    pub model: Option<String>,
    pub system_fingerprint: Option<String>,
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    pub completion_tokens: u64,
    pub finish_reason: Option<String>,
    pub text: String,
}

impl Completion {
    pub fn receipt(&self, judge: &str) -> Receipt {
        let count = |pointer| self.usage.as_ref().and_then(|usage| usage.pointer(pointer)?.as_u64()).unwrap_or(0);
        let choice = self.choices.first();
        let message = choice.and_then(|choice| choice.message.as_ref());
        Receipt {
            judge: judge.to_owned(),
            model: self.model.clone(),
            system_fingerprint: self.system_fingerprint.clone(),
            prompt_tokens: count("/prompt_tokens"),
            cached_tokens: count("/prompt_tokens_details/cached_tokens"),
            completion_tokens: count("/completion_tokens"),
            finish_reason: choice.and_then(|choice| choice.finish_reason.clone()),
            text: message.and_then(|message| message.content.clone().or(message.refusal.clone())).unwrap_or_default(),
        }
    }

    /// The limit of tokens went on reasoning, before the answer was complete.
    pub fn ran_out_while_thinking(&self, receipt: &Receipt) -> bool {
        let hidden = self
            .usage
            .as_ref()
            .and_then(|usage| usage.pointer("/completion_tokens_details/reasoning_tokens")?.as_u64());
        let thought =
            hidden > Some(0) || receipt.text.trim().is_empty() || receipt.text.trim_start().starts_with("<think");
        thought && receipt.finish_reason.as_deref() == Some("length")
    }

    pub fn answer(&self, form: &Form) -> Answer {
        let Some(Choice { message, finish_reason, logprobs }) = self.choices.first() else {
            return Err(FailureKind::Service.because("the response holds no reply"));
        };
        let text = message.as_ref().and_then(|message| message.content.as_deref()).unwrap_or_default();
        let refusal = message.as_ref().and_then(|message| message.refusal.as_deref()).filter(|words| !words.is_empty());
        if refusal.is_some() || matches!(finish_reason.as_deref(), Some("content_filter" | "refusal")) {
            return Err(reply::failure(FailureKind::Refusal, "the judge declined", refusal.unwrap_or(text)));
        }
        let tokens = logprobs.as_ref().and_then(|given| given.content.as_deref()).unwrap_or_default();
        reply::read(form, &Said { text, tokens, is_cut_off: finish_reason.as_deref() == Some("length") })
    }
}

pub enum Trouble {
    /// With the wait that the service asks for.
    Passing(Option<Duration>),
    /// The service takes exception to the request, or to one of its fields.
    Request,
    Filtered,
    Key,
    /// No request can succeed.
    Lasting(&'static str),
}

/// The trouble, and the service's own words for it.
pub fn trouble(status: StatusCode, headers: &HeaderMap, body: &str) -> (Trouble, String) {
    let parsed: Value = serde_json::from_str(body).unwrap_or_default();
    // Gemini wraps its error in an array.
    let error = &parsed.get(0).unwrap_or(&parsed)["error"];
    let labels = ["code", "param"].iter().filter_map(|label| error[label].as_str()).map(|label| format!(" ({label})"));
    let message = error["message"].as_str().or(error.as_str()).unwrap_or(body).trim();
    let words = format!("{status}: {message:.500}{}", labels.collect::<String>());

    let lowercase = body.to_lowercase();
    let says = |codes: &[&str]| codes.iter().any(|code| lowercase.contains(code));
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).map(str::trim);
    let passes = header("x-should-retry").and_then(|value| value.parse().ok());
    let trouble = match status.as_u16() {
        400 | 402 | 429 if says(&OUT_OF_CREDIT) || status == 402 => Trouble::Lasting("the account's quota is used up"),
        400 if says(&FILTERED) => Trouble::Filtered,
        400 if says(&["api key not valid", "api_key_invalid"]) => Trouble::Key,
        401 | 403 => Trouble::Key,
        _ if says(&["model_not_found"]) || status == 404 || status == 405 => {
            Trouble::Lasting("check the model's name and the endpoint")
        }
        300..400 => Trouble::Lasting("redirects are not followed, since the key would go along; give the new address"),
        code if passes.unwrap_or(matches!(code, 200..300 | 408 | 409 | 429 | 500..)) => {
            let seconds = |text: &str, unit: f64| Duration::try_from_secs_f64(text.parse::<f64>().ok()? * unit).ok();
            let until = |text| {
                Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default())
            };
            let in_seconds = || header("retry-after").and_then(|text| seconds(text, 1.0).or_else(|| until(text)));
            Trouble::Passing(header("retry-after-ms").and_then(|text| seconds(text, 1e-3)).or_else(in_seconds))
        }
        _ => Trouble::Request,
    };
    (trouble, words)
}
