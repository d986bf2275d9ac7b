//! Reading what users bring: manifests, folders of pictures, and raw requests.

mod folder;
mod lines;
mod manifest;
pub mod requests;

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, bail};

use crate::Item;
use crate::item::Task;
pub use lines::{read_objects, read_text};
pub use manifest::{folder_of, read_item};

#[derive(Debug, Default)]
pub struct Input {
    pub items: Vec<Item>,
    /// Entries that gave no item, each with its place and the cause.
    pub rejected: Vec<String>,
    /// Things that the user may want to know, such as a prompt without a picture.
    pub notes: Vec<String>,
}

/// An item as found. Its id is empty if the input gave none.
struct Found {
    item: Item,
    place: String,
    /// Ids to fall back on, best first.
    default_ids: [String; 2],
}

/// Reads a JSON Lines manifest or a folder. `task` is for the items that name none.
pub fn read(path: &Path, task: Option<Task>) -> Result<Input> {
    let mut input = Input::default();
    let mut found =
        if path.is_dir() { folder::read(path, task, &mut input)? } else { manifest::read(path, task, &mut input)? };
    fill_in_ids(&mut found);

    let mut places = HashMap::new();
    for Found { item, place, .. } in found {
        match places.get(&item.key()) {
            Some(first) => {
                input.rejected.push(format!(
                    "{place}: generator `{}` and id `{}` repeat those of {first}",
                    item.generator, item.id
                ));
            }
            None => {
                places.insert(item.key(), place);
                input.items.push(item);
            }
        }
    }
    if input.items.is_empty() {
        let cause = input.rejected.first().map(|first| format!(": {first}")).unwrap_or_default();
        bail!("{} holds no item to score{cause}", path.display());
    }
    Ok(input)
}

/// The best default id is the file's stem, which pairs the images of different generators. Where a generator has one
/// stem twice, the whole path tells them apart, and where it has one path twice, a count.
fn fill_in_ids(found: &mut [Found]) {
    let key = |entry: &Found, id: &str| (entry.item.task, entry.item.generator.clone(), id.to_owned());
    let mut uses: HashMap<_, usize> = HashMap::new();
    for entry in found.iter() {
        *uses
            .entry(key(entry, if entry.item.id.is_empty() { &entry.default_ids[0] } else { &entry.item.id }))
            .or_default() += 1;
    }
    let mut repeats: HashMap<_, usize> = HashMap::new();
    for entry in found.iter_mut().filter(|entry| entry.item.id.is_empty()) {
        let [stem, path] = &entry.default_ids;
        let repeat = repeats.entry(key(entry, path)).and_modify(|count| *count += 1).or_insert(1);
        entry.item.id = match (uses[&key(entry, stem)], repeat) {
            (1, _) => stem.clone(),
            (_, 1) => path.clone(),
            (_, repeat) => format!("{path}#{repeat}"),
        };
    }
}
