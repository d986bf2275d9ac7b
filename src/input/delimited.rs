//! CSV as spreadsheets save it: with any usual separator, blank rows, and a title above the header.

use std::cmp::Reverse;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use csv::{ByteRecord, Reader, ReaderBuilder};
use itertools::Itertools;

use super::lines::{Object, open_text};
use super::table::Each;

/// The header is looked for in so many bytes and rows.
const OPENING_BYTES: u64 = 1 << 18;
const OPENING_ROWS: usize = 30;
/// A cell may hold a whole picture.
const MAX_ROW_BYTES: usize = 64 << 20;
const TOTALS: [&str; 5] = ["total", "sum", "mean", "average", "avg"];
/// A line put after the file. It ends up inside a cell only if a quote was left open.
const END: &[u8] = "\n\u{FDD0}".as_bytes();

fn reader<R: Read>(text: R, separator: u8) -> Reader<R> {
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text)
}

fn is_blank(cell: &[u8]) -> bool {
    cell.trim_ascii().is_empty()
}

/// The separator and the header's row: those that give the most known names, and then the most cells.
fn find_header(opening: &[u8], is_known: &dyn Fn(&str) -> bool) -> Option<(u8, usize)> {
    let candidates = [b',', b';', b'\t', b'|'].into_iter().flat_map(|separator| {
        let rows = reader(opening, separator).into_byte_records().map_while(Result::ok).take(OPENING_ROWS).enumerate();
        rows.map(move |(index, row)| {
            let known = row.iter().filter(|cell| str::from_utf8(cell).is_ok_and(is_known)).count();
            (Reverse((known, row.iter().filter(|cell| !is_blank(cell)).count())), index, separator)
        })
    });
    candidates.min().map(|(_, index, separator)| (separator, index))
}

pub fn read(path: &Path, is_known: &dyn Fn(&str) -> bool, each: Each) -> Result<()> {
    let (mut text, mut opening) = (open_text(path)?, Vec::new());
    text.by_ref().take(OPENING_BYTES).read_to_end(&mut opening)?;
    let Some((separator, header_index)) = find_header(&opening, is_known) else { return Ok(()) };
    let mut rows = reader(opening.chain(text).chain(END), separator).into_byte_records().skip(header_index);
    let header = rows.next().context("the header was seen")??;
    let names = header.iter().map(|cell| Ok(text_of(cell)?.trim().to_owned())).collect::<Result<Vec<_>>>();
    let names = names.with_context(|| format!("{}, in the header", path.display()))?;
    if let Some(name) = names.iter().filter(|name| !name.is_empty()).duplicates().next() {
        bail!("{} has two columns called `{name}`", path.display());
    }
    // A spreadsheet's line of totals would pass for an item.
    let is_total = |row: &ByteRecord| {
        let named = names.iter().zip(row).filter(|(name, cell)| is_known(name) && !is_blank(cell));
        named
            .exactly_one()
            .is_ok_and(|(_, cell)| TOTALS.iter().any(|word| cell.trim_ascii().eq_ignore_ascii_case(word.as_bytes())))
    };
    for row in rows {
        let row = row.with_context(|| format!("cannot read {}", path.display()))?;
        let is_end = row.len() == 1 && row[0] == END[1..];
        let place = format!("line {}", row.position().map_or(0, csv::Position::line));
        if is_total(&row) {
            log::warn!("{}, {place} is taken for a line of totals, and left out", path.display());
        } else if !is_end && !row.iter().all(is_blank) && row != header {
            each(place, object(&names, &row))?;
        }
    }
    Ok(())
}

fn text_of(cell: &[u8]) -> Result<&str> {
    str::from_utf8(cell).ok().context("the text is not UTF-8; save the file as CSV UTF-8")
}

fn object(names: &[String], row: &ByteRecord) -> Result<Object> {
    ensure!(!row.as_slice().ends_with(END), "a quote is never closed, so the rest of the file cannot be read");
    ensure!(row.as_slice().len() <= MAX_ROW_BYTES, "the row is over the limit of {MAX_ROW_BYTES} bytes");
    // Pandas leaves its index without a name. Cells after the last name are most likely the rest of a text.
    let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    ensure!(
        row.iter().skip(named).all(is_blank),
        "the row has {} cells and the header {named}; put a text or number that holds the separator in quotes",
        row.len()
    );
    let cells = names.iter().zip(row).filter(|(name, _)| !name.is_empty());
    cells.map(|(name, cell)| Ok((name.clone(), text_of(cell)?.replace("\r\n", "\n").into()))).collect()
}
