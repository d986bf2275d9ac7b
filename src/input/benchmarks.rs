//! Benchmarks' own rows, told by their fields, as the rows of an ordinary manifest.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use regex::Regex;
use serde_json::{Value, json};

use super::fields::{Fields, ID, IMAGE, folder_of, is_address, number_in};
use super::lines::Object;
use super::table::{Each, Table};
use crate::form::letter;
use crate::item::text_of;
use crate::picture::{from_base64, save_bytes};

/// The better and the worse image of a pair.
const PAIRS: [[&str; 2]; 4] =
    [["clean", "flawed"], ["preferred", "rejected"], ["chosen", "rejected"], ["winner", "loser"]];
/// In VLMEvalKit's TSV, an `image` cell this short is the index of the row that holds the picture.
const LONGEST_INDEX: usize = 64;

/// Reads a table. One row may give several, or none.
pub fn read(table: Table, each: Each) -> Result<()> {
    let mut layouts = Layouts { table, folder: folder_of(table.path)?, embedded: None, count: 0 };
    table.read(&mut |place, row| match row.and_then(|row| layouts.rows(Fields(row))) {
        Ok(rows) => rows.into_iter().try_for_each(|row| each(place.clone(), Ok(row.0))),
        Err(error) => each(place, Err(error)),
    })
}

struct Layouts<'a> {
    table: Table<'a>,
    folder: PathBuf,
    /// The files of a TSV's pictures, by index.
    embedded: Option<HashMap<String, Result<String, String>>>,
    count: usize,
}

fn with(base: &Fields, more: Value) -> Fields {
    let Value::Object(more) = more else { unreachable!("fields are given as an object") };
    Fields(base.0.clone().into_iter().chain(more).collect())
}

impl Layouts<'_> {
    fn rows(&mut self, mut row: Fields) -> Result<Vec<Fields>> {
        self.count += 1;
        let has = |names: &[&str]| names.iter().all(|name| row.has(name));
        let has_image = IMAGE.iter().any(|name| row.has(name));
        if has(&["caption_0", "caption_1", "image_0", "image_1"]) {
            return self.winoground(row);
        } else if let Some(names) = PAIRS.iter().find(|names| !has_image && has(&names[..])) {
            return self.pair(row, *names);
        } else if ["AesP_data", "AesE_data", "AesA1_data", "AesI_data"].iter().any(|part| row.has(part)) {
            return self.aesbench(row);
        } else if has(&["index", "question", "A", "B", "image"]) {
            return Ok(Vec::from_iter(self.vlmevalkit(row)?));
        } else if !has_image && row.0.get("models").is_some_and(Value::is_object) {
            return genai_bench(row);
        } else if has(&["dataset_source", "original_dataset_id"]) {
            self.seetrue(&mut row)?;
        } else if has(&["failure_mode"]) {
            self.finegrain(&mut row)?;
        } else if has(&["problems", "image_path"]) {
            self.loki(&mut row)?;
        } else if let Some(Value::Object(inner)) =
            row.0.values().next().filter(|inner| inner.get("img_file_name").is_some())
        {
            row = self.synthscars(Fields(inner.clone()))?;
        } else if has(&["has_artifacts", "id"]) && !has_image {
            let id = row.required(ID)?;
            row = with(&row, json!({"image": self.locate(&format!("{id}.png")), "id": id}));
        } else if has(&["instruction_language"]) {
            gedit(&mut row)?;
        }
        Ok(vec![row])
    }

    /// Benchmarks keep their pictures beside the file, in `images`, or further up.
    fn locate(&self, name: &str) -> String {
        let near = ["", "images", "../images", "..", "../.."].map(|folder| self.folder.join(folder).join(name));
        let usual = &near[usize::from(!name.contains('/'))];
        if is_address(name) {
            name.to_owned()
        } else {
            near.iter().find(|path| path.is_file()).unwrap_or(usual).display().to_string()
        }
    }

    fn seetrue(&self, row: &mut Fields) -> Result<()> {
        let (subset, id) = (row.required(&["dataset_source"])?, row.required(&["original_dataset_id"])?);
        let image = row.label(IMAGE)?.map(|name| self.locate(&name));
        *row = with(row, json!({"id": format!("{subset}/{id}"), "category": subset, "image": image}));
        Ok(())
    }

    fn winoground(&self, mut row: Fields) -> Result<Vec<Fields>> {
        let id = row.label(ID)?.unwrap_or(self.count.to_string());
        let captions = [row.required(&["caption_0"])?, row.required(&["caption_1"])?];
        let file =
            |name: String| self.locate(&if Path::new(&name).extension().is_some() { name } else { name + ".png" });
        let images = [row.label(&["image_0"])?.map(file), row.label(&["image_1"])?.map(file)];
        let item = |(caption, image): (usize, usize)| {
            let (role, label) = (format!("c{caption}_i{image}"), u8::from(caption == image));
            with(
                &row,
                json!({"id": format!("{id}/{role}"), "prompt": captions[caption], "image": images[image], "pair": id, "role": role, "label": label}),
            )
        };
        Ok([(0, 0), (0, 1), (1, 0), (1, 1)].map(item).into())
    }

    fn pair(&self, mut row: Fields, names: [&str; 2]) -> Result<Vec<Fields>> {
        let (id, images) = (row.label(ID)?, [row.required(&names[..1])?, row.required(&names[1..])?]);
        let item = |index: usize| {
            let mut item = with(
                &row,
                json!({
                    "id": id.as_ref().map(|id| format!("{id}/{}", names[index])), "image": images[index],
                    "pair": id.clone().unwrap_or(self.count.to_string()), "role": PAIRS[1][index], "preferred": 1 - index,
                }),
            );
            if names == PAIRS[0] {
                item.set("has_artifacts", index);
            }
            item
        };
        Ok([0, 1].map(item).into())
    }

    fn finegrain(&self, row: &mut Fields) -> Result<()> {
        let failed = number_in(&row.value(&["human_labels"])?).context("in `human_labels`")?;
        if !row.has("category") {
            let mode = row.value(&["failure_mode"])?;
            *row = with(row, json!({"category": mode, "failure_mode": mode}));
        }
        // Every score of ours is higher for a better image.
        row.0.extend(failed.map(|failed| ("success".into(), (1.0 - failed).into())));
        let field = |name| row.0.get(name).and_then(text_of);
        if let (Some(name), Some(model), Some(id)) = (field("file_name"), field("model"), field("prompt_id")) {
            let usual = self.folder.join(format!("images/{model}/{id:0>5}.png"));
            row.set("file_name", if usual.is_file() { usual.display().to_string() } else { self.locate(&name) });
        }
        Ok(())
    }

    /// One item for each part, so that the interpretation, which gives the grade away, is asked on its own.
    fn aesbench(&self, mut row: Fields) -> Result<Vec<Fields>> {
        let name = row.required(ID)?;
        keep_source_as_label(&mut row)?;
        let mut parts = Vec::new();
        for (key, part) in [("AesP_data", "AesP"), ("AesE_data", "AesE"), ("AesA1_data", "AesA"), ("AesI_data", "AesI")]
        {
            let Value::Object(data) = row.value(&[key])? else { continue };
            let mut data = Fields(data);
            keep_source_as_label(&mut data)?;
            let options = data.label(&["Options"])?.map(|text| split_options(&text));
            parts.push(with(&data, json!({"id": format!("{name}/{part}"), "category": part, "options": options})));
        }
        let row = with(&row, json!({"image": self.locate(&name), "image_name": name}));
        Ok(parts.into_iter().map(|part| with(&row, part.0.into())).collect())
    }

    fn vlmevalkit(&mut self, mut row: Fields) -> Result<Option<Fields>> {
        let (index, Some(cell)) = (row.required(&["index"])?, row.label(&["image"])?) else { return Ok(None) };
        let holder = if cell.len() <= LONGEST_INDEX { &cell } else { &index };
        let image = self.embedded()?.get(holder).with_context(|| format!("no row {holder} holds a picture"))?;
        let options =
            (0..26).map_while(|option| row.label(&[&letter(option)]).transpose()).collect::<Result<Vec<_>>>()?;
        let name = row.label(&["image_path"])?;
        keep_source_as_label(&mut row)?;
        let image = image.clone().map_err(anyhow::Error::msg)?;
        Ok(Some(with(&row, json!({"id": index, "image": image, "image_name": name, "options": options}))))
    }

    /// A row may name a later one, so the first use reads the whole file.
    fn embedded(&mut self) -> Result<&HashMap<String, Result<String, String>>> {
        if self.embedded.is_none() {
            let mut files = HashMap::new();
            self.table.read(&mut |_, row: Result<Object>| {
                let Ok(mut row) = row.map(Fields) else { return Ok(()) };
                if let (Ok(index), Ok(cell)) = (row.required(&["index"]), row.required(&["image"]))
                    && cell.len() > LONGEST_INDEX
                {
                    let save = |folder| Ok(save_bytes(&from_base64(&cell)?, folder)?.display().to_string());
                    files.insert(
                        index,
                        self.table
                            .pictures
                            .map_or(Ok(String::new()), save)
                            .map_err(|error: anyhow::Error| format!("{error:#}")),
                    );
                }
                Ok(())
            })?;
            self.embedded = Some(files);
        }
        Ok(self.embedded.get_or_insert_default())
    }

    fn loki(&self, row: &mut Fields) -> Result<()> {
        let (problems, image) = (row.value(&["problems"])?, self.locate(&row.required(&["image_path"])?));
        let corners = |problem: &Value| {
            let [x, y, width, height]: [f64; 4] =
                serde_json::from_value(problem["region"].clone()).context("in `region`")?;
            Ok([x, y, x + width, y + height])
        };
        let boxes = problems["regional"].as_array().into_iter().flatten().map(corners).collect::<Result<Vec<_>>>()?;
        let (id, explanation) = (row.value(ID)?, &problems["global"][0]["desc"]);
        *row = with(
            &Fields(Object::new()),
            json!({"id": id, "image": image, "has_artifacts": true, "bboxes": boxes, "explanation": explanation}),
        );
        Ok(())
    }

    fn synthscars(&self, mut row: Fields) -> Result<Fields> {
        let (image, explanation, references) =
            (row.required(&["img_file_name"])?, row.value(&["caption"])?, row.value(&["refs"])?);
        let outlines =
            references.as_array().into_iter().flatten().filter_map(|reference| reference["segmentation"].as_array());
        let polygons: Vec<&Value> = outlines.flatten().collect();
        let fields = json!({"image": self.locate(&image), "has_artifacts": !polygons.is_empty(), "polygons": polygons, "explanation": explanation});
        Ok(with(&row, fields))
    }
}

/// In AesBench, `source` says whether an image is a photograph, an artwork or generated. It names no picture.
fn keep_source_as_label(row: &mut Fields) -> Result<()> {
    row.take(&["source"]).map(|source| source.into_iter().for_each(|(_, label)| row.set("image_source", label)))
}

fn genai_bench(mut row: Fields) -> Result<Vec<Fields>> {
    let (id, Value::Object(models)) = (row.required(ID)?, row.value(&["models"])?) else { unreachable!("it was seen") };
    let item = |(model, ratings)| {
        with(&row, json!({"image": format!("{model}/{id}.jpeg"), "id": id, "generator": model, "rating": ratings}))
    };
    Ok(models.into_iter().map(item).collect())
}

/// GEdit-Bench asks for each edit in English and in Chinese, under one key.
pub fn gedit_id(key: &str, language: &str) -> String {
    format!("{language}/{key}")
}

/// Generator, category, language and key, from `METHOD/fullset/TASK/LANGUAGE/KEY.png`.
pub fn gedit_place(path: &str) -> Option<[String; 4]> {
    let names: Vec<&str> = path.split(['/', '\\']).collect();
    let [.., method, "fullset", task, language @ ("en" | "cn"), file] = names[..] else { return None };
    Some([method.to_owned(), task.replace('-', "_"), language.to_owned(), file.rsplit_once('.')?.0.to_owned()])
}

fn gedit(row: &mut Fields) -> Result<()> {
    let place = row.0.get("edited_image").and_then(Value::as_str).and_then(gedit_place);
    let key = row.label(ID)?.or(place.as_ref().map(|place| place[3].clone())).context("the field `key` is missing")?;
    let language = row.required(&["instruction_language"])?;
    ensure!(!key.is_empty(), "the field `key` is empty");
    let category = row.label(&["task_type", "category"])?.map(|name| name.replace('-', "_"));
    let (generator, from_path) = place.map(|[method, task, ..]| (method, task)).unzip();
    let generator = row.label(super::fields::GENERATOR)?.or(generator);
    *row = with(
        row,
        json!({
            "id": gedit_id(&key, &language), "generator": generator, "task": "tie", "category": category.or(from_path), "language": language,
        }),
    );
    Ok(())
}

/// `A) one B) two`, on one line or several. Only the next letter begins an option.
fn split_options(text: &str) -> Vec<String> {
    static LABEL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?:^|\s)\(?([A-Z])\)|(?m:^)([A-Z])\. ").expect("it is valid"));
    let mut labels = Vec::new();
    for found in LABEL.captures_iter(text) {
        if found.extract::<1>().1 == [&letter(labels.len())] {
            labels.push(found.get_match().range());
        }
    }
    let ends = labels.iter().skip(1).map(|label| label.start).chain([text.len()]);
    labels.iter().zip(ends).map(|(label, end)| text[label.end..end].trim().to_owned()).collect()
}
