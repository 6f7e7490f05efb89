//! Opens a stream to the receiver: directly or through a proxy, plain or with TLS.

use std::net::IpAddr;
use std::time::Duration;

use http::{HeaderValue, Uri};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use kernspan_probe::os;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tower_service::Service;

use super::protocol::{Protocol, TlsFiles};
use crate::setting::{Setting, SettingsError};

pub(super) type Error = Box<dyn std::error::Error + Send + Sync>;

pub(super) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub(super) type Stream = TokioIo<Box<dyn Duplex>>;

enum Route {
    Direct,
    /// The proxy takes each request, with the whole URL in it.
    Forward(Intercept),
    Tunnel(Intercept),
    Socks(Intercept),
}

/// Opens connections to one receiver.
pub struct Dialer {
    /// With its port, which a tunnel needs.
    target: Uri,
    route: Route,
    #[cfg(feature = "tls")]
    tls: Option<super::tls::Tls>,
}

impl Dialer {
    /// `source` is the setting that `url` came from.
    #[cfg_attr(not(feature = "tls"), allow(unused_variables))]
    pub fn new(
        url: &Uri,
        protocol: Protocol,
        source: &Setting,
        files: &TlsFiles,
    ) -> Result<Self, SettingsError> {
        let (host, is_tls) = (url.host().unwrap_or_default(), url.scheme_str() == Some("https"));
        if is_tls && !cfg!(feature = "tls") {
            return Err(source.error("needs TLS, but kernspan was built without its `tls` feature"));
        }
        let (scheme, port) = if is_tls { ("https", 443) } else { ("http", 80) };
        let target = format!("{scheme}://{host}:{}", url.port_u16().unwrap_or(port));
        let target: Uri = target.parse().map_err(|error| source.error(error))?;
        Ok(Self {
            route: route(&target, is_tls || protocol == Protocol::Grpc)?,
            target,
            #[cfg(feature = "tls")]
            tls: is_tls.then(|| super::tls::Tls::new(host, protocol, source, files)).transpose()?,
        })
    }

    /// `Some` if requests go to a proxy as they are. It holds the proxy's credentials, if any.
    pub(super) fn forwarding(&self) -> Option<Option<&HeaderValue>> {
        if let Route::Forward(proxy) = &self.route { Some(proxy.basic_auth()) } else { None }
    }

    /// The proxy's host and port, for messages.
    pub(super) fn proxy(&self) -> Option<String> {
        let (Route::Forward(proxy) | Route::Tunnel(proxy) | Route::Socks(proxy)) = &self.route
        else {
            return None;
        };
        proxy.uri().authority().map(ToString::to_string)
    }

    pub(super) async fn dial(&self) -> Result<Stream, Error> {
        let stream = self.connect().await?.into_inner();
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return Ok(TokioIo::new(Box::new(tls.wrap(stream).await?)));
        }
        Ok(TokioIo::new(Box::new(stream)))
    }

    async fn connect(&self) -> Result<TokioIo<TcpStream>, Error> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(Duration::from_secs(30)));
        let target = self.target.clone();
        match &self.route {
            Route::Direct => call(tcp, target).await,
            Route::Forward(proxy) => call(tcp, proxy.uri().clone()).await,
            Route::Tunnel(proxy) => {
                let tunnel = Tunnel::new(proxy.uri().clone(), tcp);
                call(
                    proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth),
                    target,
                )
                .await
            }
            Route::Socks(proxy) => {
                let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
                if let Some((user, password)) = proxy.raw_auth() {
                    socks = socks.with_auth(user.to_owned(), password.to_owned());
                }
                call(socks, target).await
            }
        }
    }
}

async fn call<S: Service<Uri, Error: Into<Error>>>(
    mut service: S,
    to: Uri,
) -> Result<S::Response, Error> {
    std::future::poll_fn(|context| service.poll_ready(context)).await.map_err(Into::into)?;
    service.call(to).await.map_err(Into::into)
}

fn route(target: &Uri, needs_tunnel: bool) -> Result<Route, SettingsError> {
    let host = target.host().unwrap_or_default().trim_matches(['[', ']']);
    // A proxy's loopback is not ours. Go's clients, and so the Collector, decide alike.
    if host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
        return Ok(Route::Direct);
    }
    let variable = |name: &str| {
        [name.to_lowercase(), name.to_uppercase()]
            .into_iter()
            .find_map(|name| Some(Setting { value: os::variable(&name)?, name, is_lenient: false }))
    };
    let scheme = target.scheme_str().unwrap_or_default();
    let Some(setting) = variable(&format!("{scheme}_proxy")).or_else(|| variable("all_proxy"))
    else {
        return Ok(Route::Direct);
    };
    let exempt = variable("no_proxy").map(|hosts| hosts.value).unwrap_or_default();
    let through =
        |proxy: &str| Matcher::builder().all(proxy).no(&*exempt).build_lossy().intercept(target);
    let is_exempt = through("http://any").is_none();
    if is_exempt {
        return Ok(Route::Direct);
    }
    let unusable =
        || setting.error("must be a URL that starts with http://, socks5:// or socks5h://");
    let proxy = through(&setting.value).ok_or_else(unusable)?;
    match proxy.uri().scheme_str() {
        Some("http") if needs_tunnel => Ok(Route::Tunnel(proxy)),
        Some("http") => Ok(Route::Forward(proxy)),
        Some("socks5" | "socks5h") => Ok(Route::Socks(proxy)),
        _ => Err(unusable()),
    }
}
