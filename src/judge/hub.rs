//! Repositories of the Hugging Face hub, through its standard cache.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Context, Result};
use hf_hub::progress::{DownloadEvent, FileStatus, ProgressEvent, ProgressHandler};
use indicatif::{ProgressBar, ProgressStyle};
use regex::Regex;

#[derive(Clone)]
pub struct Repository {
    owner: String,
    name: String,
    revision: String,
}

/// hf-hub itself does not read this variable.
pub fn is_offline_by_environment() -> bool {
    std::env::var("HF_HUB_OFFLINE").is_ok_and(|value| ["1", "ON", "YES", "TRUE"].contains(&&*value.to_uppercase()))
}

impl fmt::Display for Repository {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}/{}", self.owner, self.name)
    }
}

impl Repository {
    /// `OWNER/NAME`, or `OWNER/NAME@REVISION`.
    pub fn parse(id: &str) -> Option<Self> {
        let pattern = Regex::new(r"^(\w[\w.-]*)/(\w[\w.-]*)(?:@(\w[\w.-]*))?$").expect("the pattern is valid");
        let parts = pattern.captures(id)?;
        let revision = parts.get(3).map_or("main", |revision| revision.as_str()).to_owned();
        Some(Self { owner: parts[1].to_owned(), name: parts[2].to_owned(), revision })
    }

    /// The cached snapshot, which may lack files. This creates no client, so it opens no socket.
    pub fn cached(&self) -> Option<PathBuf> {
        let root = hf_hub::resolve_cache_dir().join(format!("models--{}--{}", self.owner, self.name));
        let commit = std::fs::read_to_string(root.join("refs").join(&self.revision)).unwrap_or(self.revision.clone());
        Some(root.join("snapshots").join(commit.trim())).filter(|snapshot| snapshot.is_dir())
    }

    /// Downloads those of `files` that the repository has, and returns the snapshot. Its name is the commit.
    pub fn download(&self, files: Vec<String>, commit: Option<&str>) -> Result<PathBuf> {
        let download = || {
            let client = hf_hub::HFClient::builder().retry_max_attempts(2).build_sync()?;
            let repository = client.model(&self.owner, &self.name);
            let request =
                repository.snapshot_download().revision(commit.unwrap_or(&self.revision)).allow_patterns(files);
            let progress = Downloading::new(self);
            let bar = progress.bar.clone();
            let snapshot = request.progress(progress).send();
            bar.finish_and_clear();
            snapshot
        };
        download().with_context(|| format!("`{self}` is not a folder here, and cannot be downloaded from the hub"))
    }
}

struct Downloading {
    bar: ProgressBar,
    /// Bytes so far by file. Files that come through the hub's chunked storage are reported as one sum instead.
    received: Mutex<(HashMap<String, u64>, u64)>,
}

impl Downloading {
    fn new(repository: &Repository) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {decimal_bytes}/{decimal_total_bytes}, {eta} left");
        let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
        Self { bar: bar.with_message(format!("downloading {repository}")), received: Mutex::default() }
    }
}

impl ProgressHandler for Downloading {
    fn on_progress(&self, event: &ProgressEvent) {
        let (ProgressEvent::Download(event), Ok(mut received)) = (event, self.received.lock()) else { return };
        match event {
            // The first start is that of all the files. Each file may then have a start and an end of its own.
            DownloadEvent::Start { total_bytes, .. } if self.bar.length().is_none() => {
                if self.bar.is_hidden() && *total_bytes > 50_000_000 {
                    log::info!("{}: {}", self.bar.message(), bytesize::ByteSize(*total_bytes).display().si());
                }
                self.bar.set_length(*total_bytes);
            }
            DownloadEvent::Start { .. } | DownloadEvent::Complete => {}
            DownloadEvent::Progress { files } => {
                let under_way = files.iter().filter(|file| file.status == FileStatus::InProgress);
                received.0.extend(under_way.map(|file| (file.filename.clone(), file.bytes_completed)));
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => received.1 = *bytes_completed,
        }
        self.bar.set_position(received.0.values().sum::<u64>().max(received.1));
    }
}
