//! A certificate authority, made by `openssl` as users make theirs.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};

/// `ca`, `server` and `client`, each as a `.pem` and a `.key`. All are valid for 127.0.0.1 and
/// `collector.invalid`. The client has an RSA key, and the others elliptic ones.
pub struct Certificates(TempDir);

impl Certificates {
    /// Makes them, in a temporary folder.
    pub fn make() -> Self {
        let folder = TempDir::new().unwrap();
        let elliptic = "ec -pkeyopt ec_paramgen_curve:P-256";
        let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
        for (name, key, issuer) in
            [("ca", elliptic, ""), ("server", elliptic, signed), ("client", "rsa:2048", signed)]
        {
            let arguments = format!(
                "req -x509 -nodes -days 1 -newkey {key} -subj /CN={name} -keyout {name}.key -out {name}.pem \
                 -addext subjectAltName=IP:127.0.0.1,DNS:collector.invalid {issuer}"
            );
            let made = Command::new("openssl")
                .args(arguments.split_whitespace())
                .current_dir(&folder)
                .output();
            let made = made.expect("the tests need openssl");
            assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
        }
        Self(folder)
    }

    /// The path of one of the files.
    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    /// A server that shows the certificate `name`, and may ask for the client's.
    pub fn acceptor(&self, name: &str, is_mutual: bool) -> TlsAcceptor {
        let certificate =
            |name| CertificateDer::from_pem_file(self.path(&format!("{name}.pem"))).unwrap();
        let key = PrivateKeyDer::from_pem_file(self.path(&format!("{name}.key"))).unwrap();
        let provider = Arc::new(rustls_graviola::default_provider());
        let mut roots = RootCertStore::empty();
        roots.add(certificate("ca")).unwrap();
        let clients =
            WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider));
        let clients = if is_mutual {
            clients.build().unwrap()
        } else {
            WebPkiClientVerifier::no_client_auth()
        };
        let builder = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap();
        let mut config = builder
            .with_client_cert_verifier(clients)
            .with_single_cert(vec![certificate(name)], key)
            .unwrap();
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Arc::new(config).into()
    }
}
