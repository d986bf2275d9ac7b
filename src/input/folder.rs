//! A folder of pictures, each with its prompt in a `.txt` file beside it. Each subfolder is a generator.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use image::ImageFormat;
use walkdir::WalkDir;

use super::{Found, Input, read_text};
use crate::Item;
use crate::item::Task;

pub(super) fn read(path: &Path, task: Option<Task>, input: &mut Input) -> Result<Vec<Found>> {
    let root = fs_err::canonicalize(path)?;
    let (mut pictures, mut prompts) = (Vec::new(), BTreeMap::new());
    let is_hidden = |entry: &walkdir::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b".");
    let entries = WalkDir::new(&root).min_depth(1).follow_links(true).sort_by_file_name().into_iter();
    for entry in entries.filter_entry(|entry| !is_hidden(entry)) {
        match entry.map(|entry| (entry.file_type().is_file(), entry.into_path())) {
            Ok((true, file)) if file.to_str().is_none() => {
                input.rejected.push(format!("{}: the name is not UTF-8", file.display()))
            }
            Ok((true, file)) if ImageFormat::from_path(&file).is_ok() => pictures.push(file),
            Ok((true, file)) if file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("txt")) => {
                prompts.insert(file.with_extension(""), file);
            }
            Ok(_) => {}
            Err(error) => input.rejected.push(error.to_string()),
        }
    }

    let (mut found, mut used) = (Vec::new(), HashSet::new());
    for image in pictures {
        // Both `a.txt` and `a.png.txt` are in use.
        let prompt_file = prompts.get(&image.with_extension("")).or(prompts.get(&image));
        used.extend(prompt_file);
        match prompt_file.map(|file| read_text(file)).transpose() {
            Ok(prompt) => found.push(entry(&root, image, prompt, task)),
            Err(error) => input.rejected.push(format!("{error:#}")),
        }
    }
    let strays = prompts.values().filter(|file| !used.contains(file));
    input.notes.extend(strays.map(|file| format!("{} has no picture beside it", file.display())));
    Ok(found)
}

fn entry(root: &Path, image: PathBuf, prompt: Option<String>, task: Option<Task>) -> Found {
    let mut names: Vec<_> = image.iter().skip(root.iter().count()).map(|name| name.to_string_lossy()).collect();
    let generator =
        if names.len() > 1 { names.remove(0) } else { root.file_name().unwrap_or_default().to_string_lossy() };
    let path = names.join("/");
    let stem = path.rsplit_once('.').map_or(&*path, |(stem, _)| stem).to_owned();
    let item = Item {
        generator: generator.into_owned(),
        task: task.unwrap_or_default(),
        prompt: prompt.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()),
        image: image.clone(),
        ..Item::default()
    };
    Found { item, place: image.display().to_string(), default_ids: [stem, path] }
}
