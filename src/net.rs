//! What every HTTP client of ours shares.

use std::net::IpAddr;
use std::time::Duration;

use reqwest::Url;
use reqwest::blocking::{Client, ClientBuilder};

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// A proxy from the environment is used for all but this machine.
pub fn client(is_local: bool) -> ClientBuilder {
    let builder = Client::builder()
        .user_agent(concat!("imjudge/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(20));
    if is_local { builder.no_proxy() } else { builder }
}
