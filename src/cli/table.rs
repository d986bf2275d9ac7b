//! Printing rows: flat for programs, and in grids for people.

use std::io::Write;

use anyhow::Result;
use comfy_table::{Table, presets};
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::Value;

use super::progress::printable;
use crate::stats::Row;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Csv,
    Markdown,
}

/// Lines of cells under named columns, in the order of their first mention.
pub struct Grid {
    title: String,
    heads: Vec<&'static str>,
    columns: IndexSet<String>,
    lines: IndexMap<Vec<String>, IndexMap<String, String>>,
}

impl Grid {
    /// `heads` name the cells that tell the lines apart.
    pub fn new(title: impl Into<String>, heads: &[&'static str]) -> Self {
        Self { title: title.into(), heads: heads.to_vec(), columns: IndexSet::new(), lines: IndexMap::new() }
    }

    /// A later cell replaces an earlier one.
    pub fn set(&mut self, line: &[&str], column: &str, cell: impl ToString) {
        self.columns.insert(column.to_owned());
        self.lines
            .entry(line.iter().map(|head| head.to_string()).collect())
            .or_default()
            .insert(column.to_owned(), cell.to_string());
    }

    fn render(&self, format: Format) -> String {
        let cell = |text: &str| {
            let text = printable(text).replace('\n', " ");
            if format == Format::Markdown { text.replace('|', "\\|").replace('<', "&lt;") } else { text }
        };
        let mut table = Table::new();
        table.load_preset(if format == Format::Markdown { presets::ASCII_MARKDOWN } else { presets::NOTHING });
        table.set_header(self.heads.iter().copied().chain(self.columns.iter().map(String::as_str)).map(cell));
        for (heads, cells) in &self.lines {
            let cells = self.columns.iter().map(|column| cells.get(column).map_or("", String::as_str));
            table.add_row(heads.iter().map(String::as_str).chain(cells).map(cell));
        }
        format!("{}\n{}{}", cell(&self.title), if format == Format::Markdown { "\n" } else { "" }, table.trim_fmt())
    }
}

/// A value with its interval.
pub fn estimate(row: &Row) -> String {
    match (row.value, row.low.zip(row.high)) {
        (Some(value), Some((low, high))) => format!("{value:.3} [{low:.3}, {high:.3}]"),
        (Some(value), None) => format!("{value:.3}"),
        (None, _) => "-".to_owned(),
    }
}

/// Beside JSON and CSV, the notes go to standard error.
pub fn print(
    rows: &[impl Serialize],
    grids: impl FnOnce() -> Vec<Grid>,
    notes: &[String],
    format: Format,
) -> Result<()> {
    let mut out = std::io::BufWriter::new(std::io::stdout().lock());
    match format {
        Format::Json => writeln!(out, "{}", serde_json::to_string_pretty(rows)?)?,
        Format::Csv => out.write_all(&csv(rows)?)?,
        Format::Table | Format::Markdown => {
            let grids = grids().into_iter().filter(|grid| !grid.lines.is_empty()).map(|grid| grid.render(format));
            let notes = notes.iter().map(|note| {
                if format == Format::Markdown { format!("- {}", note.replace('<', "&lt;")) } else { note.clone() }
            });
            let notes = Some(printable(&notes.collect::<Vec<_>>().join("\n"))).filter(|notes| !notes.is_empty());
            writeln!(out, "{}", grids.chain(notes).collect::<Vec<_>>().join("\n\n"))?;
        }
    }
    if matches!(format, Format::Json | Format::Csv) {
        notes.iter().for_each(|note| log::info!("{note}"));
    }
    Ok(out.flush()?)
}

fn csv(rows: &[impl Serialize]) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for (index, row) in rows.iter().enumerate() {
        let Value::Object(fields) = serde_json::to_value(row)? else { unreachable!("a row is a struct") };
        if index == 0 {
            writer.write_record(fields.keys())?;
        }
        writer.write_record(fields.values().map(|value| match value {
            Value::Null => String::new(),
            // A spreadsheet would run a text that starts with one of these.
            Value::String(text) if text.starts_with(['=', '+', '-', '@', '\t', '\r']) => format!("'{text}"),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        }))?;
    }
    Ok(writer.into_inner()?)
}
