//! Printing statistics.

use std::io::Write;

use anyhow::Result;
use comfy_table::{Table, presets};
use indexmap::{IndexMap, IndexSet};

use super::progress::printable;
use crate::stats::{MEAN, Row, SHARED_MEAN, UNSCORED};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Csv,
    Markdown,
}

pub fn print_summary(rows: &[Row], format: Format) -> Result<()> {
    let mut out = std::io::stdout().lock();
    match format {
        Format::Json => writeln!(out, "{}", serde_json::to_string_pretty(rows)?)?,
        Format::Csv => {
            let mut writer = csv::Writer::from_writer(out);
            for row in rows {
                let [run, generator, score] = [&row.run, &row.generator, &row.score].map(|text| not_a_formula(text));
                writer.serialize(Row { run, generator, score, ..row.clone() })?;
            }
            writer.flush()?;
        }
        Format::Table | Format::Markdown => {
            writeln!(out, "{}", grid(rows, format).trim_fmt())?;
            write!(out, "\nMeans over items, with 95% intervals.")?;
            if rows.iter().any(|row| row.statistic == SHARED_MEAN) {
                write!(out, " Ids that the judge failed on for one generator are left out for all.")?;
            }
            writeln!(out)?;
        }
    }
    Ok(())
}

/// A spreadsheet would run a cell that starts with one of these.
fn not_a_formula(text: &str) -> String {
    if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{text}") } else { text.to_owned() }
}

/// A line for each generator of each task, and a column for each score.
fn grid(rows: &[Row], format: Format) -> Table {
    let scores: IndexSet<&str> = rows.iter().filter(|row| row.statistic == MEAN).map(|row| &*row.score).collect();
    let mut lines: IndexMap<_, Vec<&Row>> = IndexMap::new();
    for row in rows {
        lines.entry((&row.task, &row.generator)).or_default().push(row);
    }
    let cell = |text: &str| {
        let text = printable(text).replace('\n', " ");
        if format == Format::Markdown { text.replace('|', "\\|").replace('<', "&lt;") } else { text }
    };
    let mut table = Table::new();
    table.load_preset(if format == Format::Markdown { presets::ASCII_MARKDOWN } else { presets::NOTHING });
    table.set_header(
        ["task", "generator"].into_iter().chain(scores.iter().copied()).chain(["n", "scored", UNSCORED]).map(cell),
    );
    for ((task, generator), rows) in lines {
        // A shared mean comes after the plain one, and takes its place.
        let means: Vec<Option<&&Row>> =
            scores.iter().map(|score| rows.iter().rfind(|row| row.score == *score)).collect();
        let used = means.iter().flatten().map(|row| row.n).max().unwrap_or(0);
        let coverage = rows.iter().filter(|row| row.statistic == UNSCORED).flat_map(|row| {
            let unscored = row.value.unwrap_or(0.0) as usize;
            [used.to_string(), format!("{} of {}", row.n - unscored, row.n), unscored.to_string()]
        });
        let estimates = means.iter().map(|row| row.map_or_else(String::new, |row| estimate(row)));
        table.add_row([cell(task), cell(generator)].into_iter().chain(estimates).chain(coverage));
    }
    table
}

fn estimate(row: &Row) -> String {
    match (row.value, row.low.zip(row.high)) {
        (Some(value), Some((low, high))) => format!("{value:.3} [{low:.3}, {high:.3}]"),
        (Some(value), None) => format!("{value:.3}"),
        (None, _) => "-".to_owned(),
    }
}
