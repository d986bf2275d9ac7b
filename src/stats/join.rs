//! Which rating belongs to which item, and which column to which score.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::Sample;
use crate::item::plain_name;
use crate::ratings::{Column, Name, Ratings};

/// Columns that hold a benchmark's one verdict on an image, beside others.
const VERDICTS: [&str; 4] = ["label", "preferred", "success", "human_avg"];

/// `SCORE=COLUMN`
#[derive(Clone, Debug, PartialEq)]
pub struct Pairing {
    pub score: String,
    pub column: String,
}

impl std::str::FromStr for Pairing {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (score, column) = text.split_once('=').context("expected SCORE=COLUMN, as in sc=prompt_match")?;
        Ok(Self { score: score.trim().to_owned(), column: column.trim().to_owned() })
    }
}

/// For each of the sample's items, the index of its rated twin.
pub fn join(sample: &Sample, ratings: &Ratings) -> Result<Vec<Option<usize>>> {
    let wanted: std::collections::HashSet<Name> =
        ratings.items.iter().flat_map(|rated| &rated.names).copied().collect();
    let mut holders: HashMap<Name, Vec<usize>> = HashMap::new();
    for (index, item) in sample.items.iter().enumerate() {
        let by_id = [Some(item.task), None].into_iter().cartesian_product([Some(&*item.generator), None]);
        let names =
            by_id.map(|(task, generator)| Name::by_id(task, generator, &item.id)).chain(item.picture_names).dedup();
        names.filter(|name| wanted.contains(name)).for_each(|name| holders.entry(name).or_default().push(index));
    }
    let mut twins = vec![None; sample.items.len()];
    for (index, rated) in ratings.items.iter().enumerate() {
        match rated.names.iter().find_map(|name| holders.get(name)).map(Vec::as_slice) {
            Some(&[only]) => ensure!(
                twins[only].replace(index).is_none(),
                "{} names the item `{}` in two ways; spell it the same in every row",
                ratings.source,
                rated.id
            ),
            Some(&[first, second, ..]) => {
                let [first, second] = [first, second]
                    .map(|index| sample.items[index].key())
                    .map(|(task, generator, id)| format!("{task}/{generator}/{id}"));
                bail!(
                    "`{}` in {} could be {first} or {second} of {}; add the column that tells them apart",
                    rated.id,
                    ratings.source,
                    sample.run
                )
            }
            _ => {}
        }
    }
    if let (Some(item), Some(rated), false) =
        (sample.items.first(), ratings.items.first(), twins.iter().any(Option::is_some))
    {
        let theirs = rated.generator.iter().map(|generator| format!("generator `{generator}` and ")).join("");
        bail!(
            "no row of {} matches an item of {}: it has, for one, {theirs}id `{}`, and the run has generator `{}` and id `{}`",
            ratings.source,
            sample.run,
            rated.id,
            item.generator,
            item.id
        );
    }
    Ok(twins)
}

/// In any letter case. Fails on a cell that is no number.
pub fn column_named<'a>(ratings: &'a Ratings, name: &str) -> Result<(&'a String, &'a Column)> {
    let found = ratings.columns.iter().find(|(own, _)| plain_name(own) == plain_name(name));
    let (name, column) = found.with_context(|| {
        format!("{} has no numbers under `{name}`, only under {}", ratings.source, ratings.columns.keys().join(", "))
    })?;
    column.fault.as_ref().map_or(Ok((name, column)), |fault| bail!("{fault}"))
}

/// The given pairings that concern this run. Without any: by name, or else its main score with the obvious column.
pub fn pairings(sample: &Sample, given: &[Pairing], columns: &[&str]) -> Result<Vec<Pairing>> {
    let like = |names: &[&str], name: &str| {
        names.iter().find(|own| plain_name(own) == plain_name(name)).map(|own| own.to_string())
    };
    let scores = sample.scores.iter().map(|score| &**score).collect_vec();
    let mut found = given
        .iter()
        .filter_map(|pairing| Some(Pairing { score: like(&scores, &pairing.score)?, ..pairing.clone() }))
        .collect_vec();
    if found.is_empty() {
        found.extend(
            scores.iter().filter_map(|score| Some(Pairing { score: score.to_string(), column: like(columns, score)? })),
        );
    }
    if found.is_empty() {
        let only = columns.iter().exactly_one().ok().map(|column| column.to_string());
        let obvious =
            sample.target.iter().map(String::as_str).chain(VERDICTS).find_map(|name| like(columns, name)).or(only);
        // A run without any score is shown as such, against whatever column.
        let column = obvious
            .or(columns.first().filter(|_| scores.is_empty()).map(|column| column.to_string()))
            .with_context(|| {
                format!(
                    "no score of {} ({}) has the name of a column ({}); say which go together with --pair SCORE=COLUMN",
                    sample.run,
                    scores.join(", "),
                    columns.join(", ")
                )
            })?;
        found.push(Pairing {
            score: sample.main_score.clone(),
            column: like(columns, &sample.main_score).unwrap_or(column),
        });
    }
    Ok(found)
}
