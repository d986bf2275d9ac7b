//! ROUGE-L, as the `rouge_score` package computes it with stemming.

use super::porter::stem;

pub fn tokens(text: &str) -> Vec<String> {
    let lowercase = text.to_lowercase();
    let words = lowercase.split(|character: char| !character.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.map(|word| if word.len() > 3 { stem(word) } else { word.to_owned() }).collect()
}

/// The F-measure of the longest common subsequence of tokens.
pub fn rouge_l(reference: &str, candidate: &str) -> f64 {
    let (reference, candidate) = (tokens(reference), tokens(candidate));
    let mut lengths = vec![0; candidate.len() + 1];
    for word in &reference {
        let mut diagonal = 0;
        for (index, other) in candidate.iter().enumerate() {
            let longest = if word == other { diagonal + 1 } else { lengths[index].max(lengths[index + 1]) };
            diagonal = std::mem::replace(&mut lengths[index + 1], longest);
        }
    }
    2.0 * f64::from(lengths[candidate.len()]) / (reference.len() + candidate.len()).max(1) as f64
}
