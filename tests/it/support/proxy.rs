//! An HTTP proxy that wants a password. It knows a few made-up names, which lead to this test's own servers and nowhere else.

use super::authority::Authority;
use super::http::RUNTIME;
use base64::Engine;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

pub const PROXY_PASSWORD: &str = "proxy%2Fpass";

#[derive(Default)]
struct Table {
    /// By name: the server's address, and the TLS to put in front of it.
    routes: HashMap<String, (String, Option<TlsAcceptor>)>,
    reached: BTreeSet<String>,
}

pub struct Proxy {
    /// With credentials.
    pub url: String,
    table: Arc<Mutex<Table>>,
    task: tokio::task::AbortHandle,
}

impl Proxy {
    pub fn start() -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://bot:{PROXY_PASSWORD}@{}", listener.local_addr().unwrap());
        let table = Arc::<Mutex<Table>>::default();
        let shared = table.clone();
        let task = RUNTIME.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(tunnel(stream, shared.clone()));
            }
        });
        Self { url, table, task: task.abort_handle() }
    }

    /// Gives `url` as an HTTPS URL under `name`. A plain server gets a certificate from `authority`.
    pub fn publish(&self, name: &str, url: &str, authority: &Authority) -> String {
        let url = url::Url::parse(url).unwrap();
        let tls = (url.scheme() == "http").then(|| {
            let issued = authority.issue(name);
            let chain = vec![CertificateDer::from_pem_file(issued.certificate).unwrap()];
            let key = PrivateKeyDer::from_pem_file(issued.key).unwrap();
            Arc::new(super::http::server_config(chain, key)).into()
        });
        self.table.lock().unwrap().routes.insert(format!("{name}:443"), (url.authority().to_owned(), tls));
        format!("https://{name}{}", url.path())
    }

    /// The names to which a connection came about since the last call.
    pub fn take_reached(&self) -> Vec<String> {
        std::mem::take(&mut self.table.lock().unwrap().reached).into_iter().collect()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn tunnel(mut client: TcpStream, table: Arc<Mutex<Table>>) -> std::io::Result<()> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(client.read_u8().await?.into());
    }
    if !head.contains(&base64::engine::general_purpose::STANDARD.encode("bot:proxy/pass")) {
        let refusal = "HTTP/1.1 407 Who\r\nProxy-Authenticate: Basic realm=\"lab\"\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
        return client.write_all(refusal.as_bytes()).await;
    }
    let name = head.split(' ').nth(1).unwrap_or_default();
    let Some((address, tls)) = table.lock().unwrap().routes.get(name).cloned() else { return Ok(()) };
    let mut server = TcpStream::connect(address).await?;
    client.write_all(b"HTTP/1.1 200 Connected\r\n\r\n").await?;
    let note = || table.lock().unwrap().reached.insert(name.trim_end_matches(":443").to_owned());
    if let Some(tls) = tls {
        let mut client = tls.accept(client).await?;
        note();
        return copy_bidirectional(&mut client, &mut server).await.map(drop);
    }
    note();
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}
