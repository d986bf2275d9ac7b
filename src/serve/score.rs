//! `POST /v1/score`

use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::Refusal;
use super::worker::{Done, Work};
use super::{Pictures, Server};
use crate::input::read_given;
use crate::{Item, Record};

const MAX_ITEMS: usize = 4096;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body {
    metric: Option<String>,
    items: Vec<Value>,
}

/// An item whose pictures are files of ours, or else its record.
fn prepare(index: usize, written: Value, pictures: &Pictures) -> Result<Item, Box<Record>> {
    read_given(index, written, Path::new(""), |item| {
        item.paths_mut()
            .try_for_each(|path| pictures.save(&path.to_string_lossy()).map(|saved| *path = saved))
            .map(|()| None)
    })
}

pub(super) async fn handle(State(server): State<Arc<Server>>, request: Request) -> Result<Json<Value>, Refusal> {
    let metrics = server.metrics.clone();
    let (job, items, pictures) = server
        .read(request, move |Body { metric, items }| {
            // Only by name, so that no request can make the server open a file.
            let plain = |name: &str| name.to_lowercase().replace('_', "-");
            let job = metric.map_or(Some(0), |wanted| metrics.iter().position(|name| plain(name) == plain(&wanted)));
            let job = job.ok_or_else(|| Refusal::bad(format!("`metric` must be one of {}", metrics.join(", "))))?;
            if items.len() > MAX_ITEMS {
                return Err(Refusal::new(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    format!("a request may hold {MAX_ITEMS} items"),
                ));
            }
            let pictures = Pictures::new()?;
            Ok((
                job,
                items.into_iter().enumerate().map(|(index, item)| prepare(index, item, &pictures)).collect_vec(),
                pictures,
            ))
        })
        .await?;

    let work = items.iter().flatten().map(|item| Work::Item(job, item.clone().into())).collect();
    let mut judged = server.worker.submit(work, &pictures.0).await?.into_iter();
    let record = |item: Result<Item, Box<Record>>| {
        let mut record = match item.map(|_| judged.next()) {
            Ok(Some(Done::Record(record))) | Err(record) => record,
            Ok(_) => unreachable!("each item gets a record"),
        };
        record.item = Item {
            image: PathBuf::new(),
            source: None,
            subjects: Vec::new(),
            control: None,
            mask: None,
            ..record.item
        };
        record.error.iter_mut().for_each(|failure| failure.message = pictures.hide_in(&failure.message));
        record
    };
    Ok(Json(json!({"records": items.into_iter().map(record).collect_vec()})))
}
