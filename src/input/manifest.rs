//! JSON Lines manifests: one item on each line.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::Value;
use strum::VariantNames;

use super::lines::{Object, read_objects};
use super::{Found, Input};
use crate::Item;
use crate::item::Task;

const DEFAULT_GENERATOR: &str = "default";

pub(super) fn read(path: &Path, task: Option<Task>, input: &mut Input) -> Result<Vec<Found>> {
    let mut found = Vec::new();
    let folder = folder_of(path)?;
    for line in read_objects(path)? {
        let (number, object) = line?;
        let place = format!("{}, line {number}", path.display());
        match object.and_then(|object| read_item(object, &folder, task)) {
            Ok(item) => {
                let written = item.image.strip_prefix(&folder).unwrap_or(&item.image);
                let default_ids = [written.file_stem().unwrap_or_default(), written.as_os_str()];
                found.push(Found { default_ids: default_ids.map(|id| id.to_string_lossy().into_owned()), item, place });
            }
            Err(error) => input.rejected.push(format!("{place}: {error:#}")),
        }
    }
    Ok(found)
}

/// Paths are relative to `folder`. Fields that are not an item's stay in `extra`.
pub fn read_item(object: Object, folder: &Path, default_task: Option<Task>) -> Result<Item> {
    let mut fields = Fields { object, folder };
    let task = fields.label(&["task"])?.map(|name| {
        name.parse().ok().with_context(|| format!("`task` is `{name}`; expected one of {}", Task::VARIANTS.join(", ")))
    });
    let mut item = Item {
        id: fields.label(&["id", "uid", "key"])?.unwrap_or_default(),
        generator: fields.label(&["generator", "model", "t2i_model"])?.unwrap_or(DEFAULT_GENERATOR.to_owned()),
        image: fields.path(&["image", "image_path", "file_name", "output"])?.context("the field `image` is missing")?,
        prompt: fields.text(&["prompt", "instruction", "text", "caption", "prompt_text"])?,
        source: fields.path(&["source"])?,
        subjects: fields.list(&["subjects"])?.iter().map(|path| resolve(folder, path)).collect(),
        subject_names: fields.list(&["subject_names"])?,
        control: fields.path(&["control"])?,
        mask: fields.path(&["mask"])?,
        category: fields.label(&["category"])?,
        ..Item::default()
    };
    item.task = task.transpose()?.or(default_task).unwrap_or(item.implied_task());
    Ok(Item { extra: fields.object, ..item })
}

/// The folder that the paths inside a file are relative to.
pub fn folder_of(file: &Path) -> Result<PathBuf> {
    Ok(std::path::absolute(file)?.with_file_name(""))
}

/// A manifest written on Windows separates folders with backslashes.
pub(super) fn resolve(folder: &Path, written: &str) -> PathBuf {
    let path = folder.join(written);
    if written.contains('\\') && !path.exists() { folder.join(written.replace('\\', "/")) } else { path }
}

struct Fields<'a> {
    object: Object,
    folder: &'a Path,
}

impl Fields<'_> {
    /// Removes the field that has the first of `names`, or else one of the others, in any letter case.
    fn take(&mut self, names: &[&str]) -> Result<Option<(String, Value)>> {
        let called = |names: &[&str]| -> Vec<String> {
            let matches =
                |key: &str| names.iter().any(|name| key.trim().replace([' ', '-'], "_").eq_ignore_ascii_case(name));
            self.object
                .iter()
                .filter(|(key, value)| !value.is_null() && matches(key))
                .map(|(key, _)| key.clone())
                .collect()
        };
        let own = called(&names[..1]);
        match &if own.is_empty() { called(names) } else { own }[..] {
            [] => Ok(None),
            [key] => Ok(self.object.shift_remove_entry(key)),
            [first, second, ..] => {
                bail!("both `{first}` and `{second}` could be the {0}; name one of them `{0}`", names[0])
            }
        }
    }

    fn list(&mut self, names: &[&str]) -> Result<Vec<String>> {
        let Some((key, value)) = self.take(names)? else { return Ok(Vec::new()) };
        let values = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
        values.iter().filter_map(|value| as_text(&key, value).transpose()).collect()
    }

    fn text(&mut self, names: &[&str]) -> Result<Option<String>> {
        self.take(names)?.map_or(Ok(None), |(key, value)| as_text(&key, &value))
    }

    fn label(&mut self, names: &[&str]) -> Result<Option<String>> {
        Ok(self.text(names)?.map(|text| text.trim().to_owned()))
    }

    fn path(&mut self, names: &[&str]) -> Result<Option<PathBuf>> {
        Ok(self.label(names)?.map(|path| resolve(self.folder, &path)))
    }
}

/// `None` for a blank.
fn as_text(key: &str, value: &Value) -> Result<Option<String>> {
    match value {
        Value::String(text) => Ok(Some(text.clone()).filter(|text| !text.trim().is_empty())),
        Value::Number(number) => Ok(Some(number.to_string())),
        _ => bail!("`{key}` must be text"),
    }
}
