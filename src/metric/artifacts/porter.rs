//! Porter's stemmer (1980) with NLTK's amendments. The stemming crates follow Snowball, which gives other stems.

/// Each entry is a suffix, a colon, and what replaces it. The first suffix that a word has decides.
const IRREGULAR: &str = "skies:sky dying:die lying:lie tying:tie news:news innings:inning inning:inning outings:outing \
    outing:outing cannings:canning canning:canning howe:howe proceed:proceed exceed:exceed succeed:succeed";
const PLURALS: &str = "sses:ss ies:i ss:ss s:";
const DOUBLE_SUFFIXES: &str = "ational:ate tional:tion enci:ence anci:ance izer:ize bli:ble alli:al entli:ent eli:e ousli:ous \
    ization:ize ation:ate ator:ate alism:al iveness:ive fulness:ful ousness:ous aliti:al iviti:ive biliti:ble fulli:ful";
const ADJECTIVES: &str = "icate:ic ative: alize:al iciti:ic ical:ic ful: ness:";
const ENDINGS: &str =
    "al: ance: ence: er: ic: able: ible: ant: ement: ment: ent: ion: ou: ism: ate: iti: ous: ive: ize:";

fn rules(table: &str) -> impl Iterator<Item = (&str, &str)> {
    table.split(' ').filter_map(|rule| rule.split_once(':'))
}

/// `c` for each consonant and `v` for each vowel. A `y` is a vowel after a consonant.
fn pattern(word: &str) -> String {
    word.chars().fold(String::new(), |mut pattern, letter| {
        pattern.push(if "aeiou".contains(letter) || (letter == 'y' && pattern.ends_with('c')) { 'v' } else { 'c' });
        pattern
    })
}

/// The number of times that a consonant follows a vowel.
fn measure(word: &str) -> usize {
    pattern(word).matches("vc").count()
}

fn ends_short(word: &str) -> bool {
    pattern(word) == "vc" || (pattern(word).ends_with("cvc") && !word.ends_with(['w', 'x', 'y']))
}

fn replace_suffix(word: String, table: &str, allows: impl Fn(&str) -> bool) -> String {
    match rules(table).find_map(|(suffix, replacement)| Some((word.strip_suffix(suffix)?, replacement))) {
        Some((stem, replacement)) if allows(stem) => format!("{stem}{replacement}"),
        _ => word,
    }
}

fn without_tense(word: String) -> String {
    if word.ends_with("ied") {
        return word[..word.len() - if word.len() == 4 { 1 } else { 2 }].to_owned();
    } else if word.ends_with("eed") {
        return replace_suffix(word, "eed:ee", |stem| measure(stem) > 0);
    }
    let stem = word.strip_suffix("ed").or(word.strip_suffix("ing"));
    let Some(stem) = stem.filter(|stem| pattern(stem).contains('v')) else { return word };
    let is_doubled = matches!(stem.as_bytes(), [.., a, b] if a == b) && pattern(stem).ends_with('c');
    if is_doubled {
        stem[..stem.len() - usize::from(!stem.ends_with(['l', 's', 'z']))].to_owned()
    } else if ["at", "bl", "iz"].iter().any(|end| stem.ends_with(end)) || (measure(stem) == 1 && ends_short(stem)) {
        format!("{stem}e")
    } else {
        stem.to_owned()
    }
}

/// `word` is in lower-case ASCII.
pub fn stem(word: &str) -> String {
    if let Some((_, stem)) = rules(IRREGULAR).find(|(form, _)| *form == word) {
        return stem.to_owned();
    }
    let has_measure = |stem: &str| measure(stem) > 0;
    let plurals = if word.len() == 4 && word.ends_with("ies") { "s:" } else { PLURALS };
    let word = without_tense(replace_suffix(word.to_owned(), plurals, |_| true));
    let word = replace_suffix(word, "y:i", |stem| stem.len() > 1 && pattern(stem).ends_with('c'));
    let word = replace_suffix(word, "alli:al", has_measure);
    let word = if word.ends_with("logi") {
        replace_suffix(word, "ogi:og", has_measure)
    } else {
        replace_suffix(word, DOUBLE_SUFFIXES, has_measure)
    };
    let word = replace_suffix(word, ADJECTIVES, has_measure);
    let is_ion = word.ends_with("ion");
    let word = replace_suffix(word, ENDINGS, |stem| measure(stem) > 1 && (!is_ion || stem.ends_with(['s', 't'])));
    let word = replace_suffix(word, "e:", |stem| measure(stem) > 1 || (measure(stem) == 1 && !ends_short(stem)));
    if word.ends_with("ll") { replace_suffix(word, "l:", |stem| measure(stem) > 1) } else { word }
}
