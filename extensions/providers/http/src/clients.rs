use std::collections::HashMap;

use parking_lot::Mutex;
use reqwest::{Client, redirect};
use turnhouse_sdk::protocol::extension::Endpoint;

use crate::{Api, Failure, client_builder};

const MAX_CLIENTS: usize = 16;
const PROXY_SCHEMES: [&str; 6] = ["http", "https", "socks4", "socks4a", "socks5", "socks5h"];

/// One client for each way of connecting, so that connections are used again. None holds a key.
#[derive(Default)]
pub struct Clients(Mutex<HashMap<Route, Client>>);

#[derive(PartialEq, Eq, Hash)]
struct Route {
    proxy: Option<String>,
    ca_pem: Option<String>,
    connect_timeout_ms: Option<u64>,
}

impl Clients {
    /// The endpoint, for one request of the host's.
    pub fn api(&self, endpoint: &Endpoint) -> Result<Api, Failure> {
        let route = Route {
            proxy: endpoint.proxy.clone(),
            ca_pem: endpoint.ca_pem.clone(),
            connect_timeout_ms: endpoint.connect_timeout_ms,
        };
        let mut clients = self.0.lock();
        if let Some(client) = clients.get(&route) {
            return Api::new(client.clone(), endpoint);
        }
        let client = build(endpoint)?;
        if clients.len() == MAX_CLIENTS {
            clients.clear();
        }
        clients.insert(route, client.clone());
        Api::new(client, endpoint)
    }
}

fn build(endpoint: &Endpoint) -> Result<Client, Failure> {
    // reqwest passes over a proxy of a kind that it does not know, and connects directly.
    if let Some((scheme, _)) = endpoint.proxy.as_ref().and_then(|proxy| proxy.split_once("://"))
        && !PROXY_SCHEMES.iter().any(|known| known.eq_ignore_ascii_case(scheme))
    {
        return Err(Failure::ProxyScheme);
    }
    // A redirect would take the prompt and the key somewhere that the user did not name.
    let builder = client_builder(endpoint)?.redirect(redirect::Policy::none());
    Ok(builder.build()?)
}
