//! The run folder. A kill at any moment loses at most the line that was being written.

use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fs_err::{File, OpenOptions};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::Settings;
use crate::item::Key;
use crate::{Item, Record};

const FORMAT: u32 = 1;
const SETTINGS_FILE: &str = "run.json";
const SCORES_FILE: &str = "scores.jsonl";
/// Lines reach the system at once. This bounds what a power cut can take.
const SYNC_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

/// A run that this process alone may write.
pub struct Run {
    folder: PathBuf,
    pub settings: Settings,
    records: IndexMap<Key, Record>,
    log: File,
    synced_at: Instant,
    _lock: File,
}

impl Run {
    /// Starts a run, or goes on with one that was made with the same settings.
    pub fn start(folder: &Path, settings: Settings) -> Result<Self> {
        fs_err::create_dir_all(folder)?;
        let lock = lock(folder)?;
        // A run without a record has nothing to mix up, as after a start with the wrong judge.
        if fs_err::metadata(folder.join(SCORES_FILE)).is_ok_and(|file| file.len() > 0) {
            let differences = read_settings(folder)?.differences(&settings).join("; ");
            ensure!(
                differences.is_empty(),
                "{} was made with other settings: {differences}. Choose another --out",
                folder.display()
            );
        } else if folder.join(SETTINGS_FILE).exists() {
            read_settings(folder)?;
        }
        replace(&folder.join(SETTINGS_FILE), |file| {
            serde_json::to_writer_pretty(&mut *file, &Versioned { format: FORMAT, content: &settings })?;
            Ok(writeln!(file)?)
        })?;
        Self::locked(folder, settings, lock)
    }

    pub fn open(folder: &Path) -> Result<Self> {
        let settings = read_settings(folder)?;
        Self::locked(folder, settings, lock(folder)?)
    }

    fn locked(folder: &Path, settings: Settings, lock: File) -> Result<Self> {
        let path = folder.join(SCORES_FILE);
        let mut log = OpenOptions::new().create(true).append(true).open(&path)?;
        let (mut reader, mut records) = (BufReader::new(File::open(&path)?), IndexMap::new());
        let (mut line, mut whole_bytes) = (Vec::new(), 0);
        for number in 1.. {
            line.clear();
            if reader.read_until(b'\n', &mut line)? == 0 {
                break;
            }
            match (serde_json::from_slice::<Record>(&line), line.ends_with(b"\n")) {
                (Ok(record), is_ended) => {
                    records.insert(record.item.key(), record);
                    if !is_ended {
                        writeln!(log)?;
                        break;
                    }
                }
                (Err(_), false) => log.set_len(whole_bytes)?,
                (Err(_), true) if line.trim_ascii().is_empty() => {}
                (Err(error), true) => {
                    bail!(
                        "{}, line {number} is damaged ({error}); remove the line to have its item judged again",
                        path.display()
                    )
                }
            }
            whole_bytes += line.len() as u64;
        }
        Ok(Self { folder: folder.to_owned(), settings, records, log, synced_at: Instant::now(), _lock: lock })
    }

    /// The folder's last path part.
    pub fn name(&self) -> String {
        let folder = self.folder.canonicalize().unwrap_or(self.folder.clone());
        folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.records.values()
    }

    pub fn record_of(&self, item: &Item) -> Option<&Record> {
        self.records.get(&item.key())
    }

    /// Appends a record. It replaces any earlier one of the same item.
    pub fn save(&mut self, mut record: Record) -> Result<()> {
        if record.error.is_some() {
            record.earlier = self.record_of(&record.item).and_then(Record::last_scored).cloned().map(Box::new);
        }
        self.log.write_all(&line_of(&record)?)?;
        if self.synced_at.elapsed() > SYNC_INTERVAL {
            self.log.sync_data()?;
            self.synced_at = Instant::now();
        }
        self.records.insert(record.item.key(), record);
        Ok(())
    }

    /// Rewrites the scores with one line for each item: those of `order` first, and then all the others.
    pub fn compact(&mut self, order: &[Item]) -> Result<()> {
        let places: IndexMap<Key, usize> = order.iter().map(Item::key).zip(0..).collect();
        self.records.sort_by_cached_key(|key, _| places.get(key).copied().unwrap_or(usize::MAX));
        let path = self.folder.join(SCORES_FILE);
        replace(&path, |file| self.records.values().try_for_each(|record| Ok(file.write_all(&line_of(record)?)?)))?;
        self.log = OpenOptions::new().append(true).open(path)?;
        Ok(())
    }
}

fn line_of(record: &Record) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(record)?;
    line.push(b'\n');
    Ok(line)
}

fn lock(folder: &Path) -> Result<File> {
    let file = File::create(folder.join(".lock"))?;
    match file.file().try_lock() {
        Err(std::fs::TryLockError::WouldBlock) => bail!("another process is writing {}", folder.display()),
        locked => locked.with_context(|| format!("cannot lock {}", folder.display())).map(|()| file),
    }
}

fn read_settings(folder: &Path) -> Result<Settings> {
    let path = folder.join(SETTINGS_FILE);
    ensure!(path.exists(), "{} is not a run: it has no {SETTINGS_FILE}", folder.display());
    let Versioned::<serde_json::Value> { format, content } = imjudge_models::read_json(&path)?;
    ensure!(
        format <= FORMAT,
        "{} has format {format}, from a newer imjudge; this one reads up to {FORMAT}",
        path.display()
    );
    serde_json::from_value(content).with_context(|| format!("cannot understand {}", path.display()))
}

/// Replaces a file whole or not at all.
fn replace(path: &Path, write: impl FnOnce(&mut BufWriter<File>) -> Result<()>) -> Result<()> {
    let partial = path.with_added_extension("partial");
    let mut file = BufWriter::new(File::create(&partial)?);
    write(&mut file)?;
    file.into_inner()?.sync_data()?;
    Ok(fs_err::rename(partial, path)?)
}
