//! A slot's distribution, from the likeliest tokens that a service lists at each step of its reply.

use std::ops::Range;

use indexmap::IndexMap;

use super::{Said, valid};
use crate::query::{Outcome, SlotKind, Traced};

fn bytes(token: &Traced) -> &[u8] {
    token.bytes.as_deref().unwrap_or(token.token.as_bytes())
}

/// `place` is where `stated` stands in the reply's text. Empty if the tokens do not show the value's rivals.
pub fn distribution(said: &Said, kind: &SlotKind, stated: &str, place: Range<usize>) -> Vec<Outcome> {
    let outcome = |(value, probability): (String, f64)| Outcome { value, log_probability: probability.ln(), tokens: 1 };
    let (mut found, values) = (probabilities(said, kind, stated, place).unwrap_or_default(), kind.values());
    found.sort_by_cached_key(|value, _| values.iter().position(|own| own == value));
    found.into_iter().filter(|(_, probability)| *probability > 0.0).map(outcome).collect()
}

/// Follows the tokens that were written. Each rival of one of them ends a path, and counts for the value it spells.
fn probabilities(said: &Said, kind: &SlotKind, stated: &str, place: Range<usize>) -> Option<IndexMap<String, f64>> {
    let stream: Vec<u8> = said.tokens.iter().flat_map(bytes).copied().collect();
    // The tokens may also hold thoughts before the text, or lose a broken character after the value.
    let (text, opening) = (said.text.as_bytes(), said.text.as_bytes().get(..place.end)?);
    let whole = stream.windows(text.len().max(1)).rposition(|window| window == text);
    let shift = whole.or_else(|| stream.windows(opening.len().max(1)).position(|window| window == opening))?;
    let (start, end) = (shift + place.start, shift + place.end);

    let is_number = matches!(kind, SlotKind::Number { .. });
    let (mut found, mut path, mut at) = (IndexMap::new(), 1.0, 0);
    let mut unlisted = None;
    for token in said.tokens {
        let own = at..at + bytes(token).len();
        at = own.end;
        // The token after a number shows whether it could have gone on, as from 1 to 10.
        if own.end <= start || own.start > end || (own.start == end && !is_number) {
            continue;
        }
        let rivals = token.top_logprobs.as_deref().unwrap_or_default();
        if own.start <= start && rivals.is_empty() {
            return None;
        }
        let so_far = String::from_utf8_lossy(&stream[start..own.start.max(start)]);
        let splits_digits = !rivals.iter().any(|rival| rival.token.bytes().filter(u8::is_ascii_digit).count() > 1);
        for rival in rivals.iter().filter(|rival| bytes(rival) != bytes(token)) {
            let written = format!("{so_far}{}", rival.token);
            let value = match *kind {
                SlotKind::Number { max, .. } => {
                    number(&written, splits_digits.then_some((stated, max))).and_then(|text| valid(kind, &text))
                }
                _ => word(&written, kind),
            };
            value.into_iter().for_each(|value| *found.entry(value).or_default() += path * rival.logprob.exp());
        }
        let listed = rivals.iter().map(|rival| rival.logprob.exp());
        unlisted.get_or_insert(listed.clone().fold(1.0 - listed.sum::<f64>(), f64::min));
        path *= token.logprob.exp();
    }
    *found.entry(stated.to_owned()).or_default() += path;
    if !is_number {
        // A choice that is not listed is not impossible. It gets the most that it can have had.
        for value in kind.values() {
            if !found.keys().any(|known| known.eq_ignore_ascii_case(&value)) {
                found.insert(value, unlisted?.max(f64::MIN_POSITIVE));
            }
        }
    }
    found.values().all(|probability| probability.is_finite()).then_some(found)
}

/// The number that `written` begins with. Where each digit is a token, a lone 1 that was not taken may also begin 10:
/// `ambiguous` then holds the stated value and the scale's end, and the reading nearest to the stated value counts.
fn number(written: &str, ambiguous: Option<(&str, i32)>) -> Option<String> {
    let text = written.trim_start_matches([' ', '\n', '[', ':', ',', '"']);
    let digits = &text[..text.find(|next: char| !next.is_ascii_digit() && next != '.').unwrap_or(text.len())];
    let (value, Some((stated, max))) = (digits.parse::<f64>().ok()?, ambiguous) else { return Some(digits.to_owned()) };
    let stated: f64 = stated.parse().ok()?;
    let longer = (0..10).map(|digit| 10.0 * value + f64::from(digit));
    let is_open = digits == text && digits.len() == 1 && value > 0.0;
    let readings = [value].into_iter().chain(longer.filter(|longer| is_open && *longer <= f64::from(max)));
    readings.min_by(|a, b| (a - stated).abs().total_cmp(&(b - stated).abs())).map(|value| value.to_string())
}

/// The value that `written` is, or the only one that it begins.
fn word(written: &str, kind: &SlotKind) -> Option<String> {
    let text = written.trim_matches(|end: char| !end.is_alphanumeric());
    valid(kind, text).or_else(|| {
        let begun: Vec<String> = kind.values().into_iter().filter(|value| value.starts_with(text)).collect();
        <[String; 1]>::try_from(begun).ok().filter(|_| !text.is_empty()).map(|[value]| value)
    })
}
