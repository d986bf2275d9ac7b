//! Downloads, from a stand-in for the hub on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::common::*;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// Serves the folders under `root` as the repositories `test/FOLDER`.
struct Hub {
    address: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Hub {
    fn serving(root: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hub = Self { address: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = hub.requests.clone();
        std::thread::spawn(move || listener.incoming().for_each(|stream| respond(&root, stream.unwrap(), &requests)));
        hub
    }

    fn run(&self, folder: &Path, words: &str) -> Finished {
        let mut command = program(folder);
        command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", &self.address).env("NO_PROXY", "127.0.0.1");
        finish(command.env("HF_TOKEN", "hf_secret").args(words.split_whitespace()))
    }

    fn take_requests(&self) -> String {
        std::mem::take(&mut *self.requests.lock().unwrap()).concat()
    }
}

fn respond(root: &Path, mut stream: TcpStream, requests: &Mutex<Vec<String>>) {
    let head: Vec<String> =
        BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    requests.lock().unwrap().push(head.join("\n"));
    let path = head[0].split([' ', '?']).nth(1).unwrap();
    let body = match path.split('/').skip(1).collect::<Vec<_>>()[..] {
        ["api", "models", "test", name, "tree", ..] => fs::read_dir(root.join(name)).map(|files| {
            let entry =
                |file: fs::DirEntry| json!({"type": "file", "oid": "0", "size": 1, "path": file.file_name().to_str()});
            json!(files.map(|file| entry(file.unwrap())).collect::<Vec<_>>()).to_string().into_bytes()
        }),
        ["api", "models", "test", name, ..] => {
            fs::read_dir(root.join(name)).map(|_| json!({"id": name, "sha": COMMIT}).to_string().into_bytes())
        }
        ["test", name, "resolve", _, file] => fs::read(root.join(name).join(file)),
        _ => Err(std::io::ErrorKind::NotFound.into()),
    };
    let (status, body) = body.map_or(("404 Not Found", Vec::new()), |body| ("200 OK", body));
    let (tag, length) = (path.rsplit('/').next().unwrap(), body.len());
    let headers =
        format!("ETag: \"{tag}\"\r\nX-Repo-Commit: {COMMIT}\r\nContent-Length: {length}\r\nConnection: close");
    write!(stream, "HTTP/1.1 {status}\r\n{headers}\r\n\r\n").unwrap();
    if !head[0].starts_with("HEAD") {
        stream.write_all(&body).unwrap();
    }
}

#[test]
fn an_adapters_id_brings_its_sharded_base_into_the_standard_cache_once() {
    let (folder, served) = (project(1), tempfile::tempdir().unwrap());
    copy_files(&fixture("qwen2.5-vl"), &served.path().join("base"));
    copy_files(&fixture("dora"), &served.path().join("tuned"));
    fs::write(served.path().join("base/pytorch_model.bin"), "unwanted").unwrap();
    edit_json(served.path().join("tuned/adapter_config.json"), |config| {
        config["base_model_name_or_path"] = json!("test/base")
    });
    let hub = Hub::serving(served.path().to_owned());

    hub.run(folder.path(), "score items.jsonl --judge test/tuned --offline").expect(1, &["downloads are off"]);
    assert_eq!(hub.take_requests(), "");
    let messages =
        hub.run(folder.path(), "score items.jsonl --judge test/tuned").expect(3, &["not_answering"]).messages;
    let requests = hub.take_requests();
    assert!(requests.contains("Bearer hf_secret") && !requests.contains("pytorch_model.bin"));
    let settings = fs::read_to_string(folder.path().join("run/run.json")).unwrap();
    assert!(
        settings.contains(COMMIT) && settings.contains("test/tuned") && !(settings + &messages).contains("hf_secret")
    );
    assert!(folder.path().join("hf/hub/models--test--base/snapshots").join(COMMIT).join("config.json").exists());

    hub.run(folder.path(), "pull test/tuned --to judge").expect(0, &["only `css` needs it"]);
    assert!(!hub.take_requests().contains("test/"));
    Expected::read("dora").assert_matched_by(&mut load(folder.path().join("judge"), &in_f32(), None), "pulled");
    hub.run(folder.path(), "score items.jsonl --judge test/absent").expect(1, &["test/absent", "cannot be downloaded"]);
}

#[test]
fn weights_are_not_downloaded_for_a_judge_that_does_not_fit_or_for_doctor() {
    let (folder, served) = (project(1), tempfile::tempdir().unwrap());
    copy_files(&fixture("smolvlm"), &served.path().join("huge"));
    edit_json(served.path().join("huge/config.json"), |config| {
        config["text_config"]["intermediate_size"] = json!(1u64 << 36)
    });
    let hub = Hub::serving(served.path().to_owned());
    hub.run(folder.path(), "score items.jsonl --judge test/huge").expect(1, &["a judge that fits"]);
    assert!(hub.run(folder.path(), "doctor test/huge").expect(0, &[]).out.contains("does not fit"));
    assert!(!hub.take_requests().contains("model.safetensors "));
}
