//! From the name that a user gives a judge to folders on this machine.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use imjudge_kernels::Kernels;
use imjudge_models::{
    ADAPTER_CONFIG, ADAPTER_WEIGHTS, Adapter, AdapterConfig, Checkpoint, DESCRIPTION_FILES, INDEX_FILE, Model,
    weight_files,
};

use super::hub::{Repository, is_offline_by_environment};
use super::{Identity, memory};

/// A folder, or a repository with its snapshot in the cache.
#[derive(Clone)]
struct Place {
    name: String,
    folder: PathBuf,
    /// Present if the weights have yet to be downloaded.
    pending: Option<Repository>,
    commit: Option<String>,
}

impl Place {
    /// Downloads the small files at most. A complete cached copy is used without asking the hub.
    fn open(name: &str, offline: bool) -> Result<Self> {
        if Path::new(name).is_dir() {
            let folder = std::path::absolute(name)?;
            return Ok(Self { name: folder.display().to_string(), folder, pending: None, commit: None });
        }
        let Some(repository) = Repository::parse(name) else {
            bail!(
                "`{name}` is neither a folder nor a hub id (OWNER/NAME); a hosted judge is named as in openai:gpt-4o"
            );
        };
        let offline = offline || is_offline_by_environment();
        let (folder, pending) = match repository.cached() {
            Some(snapshot) if offline || is_complete(&snapshot) => (snapshot, None),
            None if offline => bail!(
                "`{name}` is neither a folder nor in the hub's cache, and downloads are off. \
                 Run `imjudge pull {name} --to DIR` on a connected machine, and give a copy of DIR as the judge"
            ),
            _ => {
                let small_files = DESCRIPTION_FILES.into_iter().chain([INDEX_FILE, ADAPTER_CONFIG]);
                (repository.download(small_files.map(str::to_owned).collect(), None)?, Some(repository))
            }
        };
        let commit = folder.file_name().map(|commit| commit.to_string_lossy().into_owned());
        Ok(Self { name: name.to_owned(), folder, pending, commit })
    }

    fn has(&self, file: &str) -> bool {
        self.folder.join(file).exists()
    }

    fn download(&self, files: Vec<String>) -> Result<()> {
        self.pending
            .iter()
            .try_for_each(|repository| repository.download(files.clone(), self.commit.as_deref()).map(drop))
    }
}

fn is_complete(snapshot: &Path) -> bool {
    let has = |file: &str| snapshot.join(file).exists();
    let has_weights = weight_files(snapshot).is_ok_and(|files| files.iter().all(|file| has(file)));
    let has_image_settings = has("preprocessor_config.json") || has("processor_config.json");
    let has_settings =
        has("config.json") && (has_image_settings || Checkpoint::open(snapshot).is_ok_and(|model| !model.sees()));
    let is_model = has_weights && has_settings && (has("tokenizer.json") || has("vocab.json"));
    is_model || (has(ADAPTER_CONFIG) && has(ADAPTER_WEIGHTS))
}

/// A judge whose config is here, and whose weights may not be yet.
pub struct Source {
    pub checkpoint: Checkpoint,
    base: Place,
    adapter: Option<Place>,
}

/// A judge whose files are all here.
pub struct Weights {
    pub checkpoint: Checkpoint,
    adapter: Option<PathBuf>,
    name: String,
    revision: Option<String>,
    adapter_name: Option<String>,
}

impl Source {
    /// `judge` may itself be an adapter, whose config then names the base model.
    pub fn open(judge: &str, adapter: Option<&str>, offline: bool) -> Result<Self> {
        let mut base = Place::open(judge, offline)?;
        let mut adapter = adapter.map(|name| Place::open(name, offline)).transpose()?;
        if base.has(ADAPTER_CONFIG) {
            let own = base.clone();
            ensure!(adapter.as_ref().is_none_or(|other| other.folder == own.folder), "{judge} already has an adapter");
            // A pulled folder holds the base model beside the adapter.
            if !(base.has("config.json") && (base.has(INDEX_FILE) || base.has("model.safetensors"))) {
                let named = AdapterConfig::read(&base.folder)?.base_model_name_or_path.unwrap_or_default();
                let advice =
                    || format!("cannot open the base model of {judge}; name it: --judge BASE --adapter {judge}");
                // A folder as judge never leads to the network.
                base = Place::open(&named, offline || own.commit.is_none()).with_context(advice)?;
            }
            adapter = Some(own);
        }
        adapter.iter().try_for_each(|adapter| AdapterConfig::read(&adapter.folder).map(drop))?;
        Ok(Self { checkpoint: Checkpoint::open(&base.folder)?, base, adapter })
    }

    pub fn has_adapter(&self) -> bool {
        self.adapter.is_some()
    }

    pub fn is_downloaded(&self) -> bool {
        self.adapter.iter().chain([&self.base]).all(|place| place.pending.is_none())
    }

    /// Refuses a judge that would not fit in memory, before its weights are downloaded.
    pub fn fetch_for(self, kernels: &dyn Kernels) -> Result<Weights> {
        memory::check_fits(&self.base.name, &self, kernels)?;
        self.fetch()
    }

    pub fn fetch(self) -> Result<Weights> {
        self.adapter.iter().try_for_each(|adapter| adapter.download(vec![ADAPTER_WEIGHTS.to_owned()]))?;
        self.base.download(weight_files(&self.base.folder)?)?;
        let (adapter, adapter_name) = self.adapter.map(|place| (place.folder, place.name)).unzip();
        Ok(Weights {
            checkpoint: self.checkpoint,
            adapter,
            name: self.base.name,
            revision: self.base.commit,
            adapter_name,
        })
    }
}

impl Weights {
    /// The base model's small files that are present, and its weights.
    fn base_files(&self) -> Result<Vec<PathBuf>> {
        let folder = self.checkpoint.folder();
        let present = DESCRIPTION_FILES.iter().map(|name| folder.join(name)).filter(|path| path.exists());
        Ok(present.chain(weight_files(folder)?.into_iter().map(|name| folder.join(name))).collect())
    }

    fn adapter_files(&self) -> Option<[PathBuf; 2]> {
        self.adapter.as_ref().map(|folder| [ADAPTER_CONFIG, ADAPTER_WEIGHTS].map(|name| folder.join(name)))
    }

    pub(super) fn open_adapter(&self) -> Result<Option<Adapter>> {
        self.adapter.as_deref().map(Adapter::open).transpose()
    }

    /// Fails where loading would, without reading the weights.
    pub fn check(&self) -> Result<()> {
        Model::check(&self.checkpoint, self.open_adapter()?)
    }

    /// Every file that the judge is made of.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        let index = Some(self.checkpoint.folder().join(INDEX_FILE)).filter(|path| path.exists());
        Ok(self.base_files()?.into_iter().chain(index).chain(self.adapter_files().into_iter().flatten()).collect())
    }

    pub fn identity(&self, kernels: &dyn Kernels) -> Result<Identity> {
        let fingerprint = |files: &[PathBuf]| imjudge_models::fingerprint(files).map(hex::encode);
        Ok(Identity {
            name: self.name.clone(),
            revision: self.revision.clone(),
            weights: Some(fingerprint(&self.base_files()?)?),
            host: None,
            adapter: self.adapter_name.clone(),
            adapter_weights: self.adapter_files().map(|files| fingerprint(&files)).transpose()?,
            dtype: Some(kernels.number_type()),
            quantize: kernels.quantization(),
        })
    }
}
