//! One image to judge, with what it was made from.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use strum::{Display, EnumString, VariantNames};

/// The seven tasks of the VIEScore paper.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Task {
    /// Text to image.
    #[default]
    T2i,
    /// Mask-guided edit.
    Mie,
    /// Text-guided edit.
    Tie,
    /// Subject-driven generation.
    Sdig,
    /// Subject-driven edit.
    Sdie,
    /// Composition of two subjects.
    Msdig,
    /// Control-guided generation.
    Cig,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub id: String,
    pub generator: String,
    pub task: Task,
    pub image: PathBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subjects: Vec<PathBuf>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subject_names: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mask: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub category: Option<String>,
    /// The input's other fields.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub extra: Map<String, Value>,
}

/// Task, generator and id.
pub type Key = (Task, String, String);

impl Item {
    pub fn key(&self) -> Key {
        (self.task, self.generator.clone(), self.id.clone())
    }

    /// The task that the fields present point to.
    pub fn implied_task(&self) -> Task {
        let subjects = if self.subjects.is_empty() { 0 } else { self.subjects.len().max(self.subject_names.len()) };
        match (self.source.is_some(), subjects) {
            _ if self.control.is_some() => Task::Cig,
            (true, 1..) => Task::Sdie,
            (true, 0) if self.mask.is_some() => Task::Mie,
            (true, 0) => Task::Tie,
            (false, 0) => Task::T2i,
            (false, 1) => Task::Sdig,
            (false, _) => Task::Msdig,
        }
    }

    /// The pictures that a judge may be shown. The mask never is.
    pub fn pictures(&self) -> impl Iterator<Item = &Path> {
        self.source.iter().chain(&self.subjects).chain(&self.control).chain([&self.image]).map(PathBuf::as_path)
    }
}
