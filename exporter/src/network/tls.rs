//! TLS by rustls, with graviola's cryptography. Ring and aws-lc are features of rustls, and adding
//! one to a program that has the other makes its own `ClientConfig::builder()` panic.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_rustls::{TlsConnector, rustls};

use super::protocol::{Protocol, TlsFiles};
use crate::setting::{Setting, SettingsError};

pub(super) struct Tls {
    connector: TlsConnector,
    name: ServerName<'static>,
    roots_variable: &'static str,
}

impl Tls {
    pub fn new(
        host: &str,
        protocol: Protocol,
        source: &Setting,
        files: &TlsFiles,
    ) -> Result<Self, SettingsError> {
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
            .map_err(|_| source.error("has a host name that no certificate can have"))?;
        if !has_cpu_features() {
            let features = if cfg!(target_arch = "x86_64") {
                "AES, AVX2, BMI2 and ADX"
            } else {
                "AES and SHA2"
            };
            return Err(source.error(format_args!(
                "needs TLS, which needs a processor with {features}; a Collector on this host can add TLS instead"
            )));
        }
        let provider = Arc::new(rustls_graviola::default_provider());
        let named = files.roots.as_ref().map(certificates).transpose()?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            named.clone().unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
        );
        let usual =
            WebPkiServerVerifier::builder_with_provider(roots.into(), Arc::clone(&provider));
        let usual = usual.build().map_err(|_| match &files.roots {
            Some(file) => {
                file.error(format_args!("names {}, which has no valid certificate", file.value))
            }
            None => source.error(format_args!(
                "needs TLS, but this system has no root certificates: install them, or set {}",
                files.roots_variable
            )),
        })?;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| source.error(error))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier {
                usual,
                named: named.unwrap_or_default(),
            }));
        let mut config = match (&files.certificate, &files.key) {
            (None, None) => builder.with_no_client_auth(),
            (None, Some(key)) => {
                return Err(key.error("needs OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE too"));
            }
            // One file may hold both.
            (Some(certificate), key) => {
                let key = key.as_ref().unwrap_or(certificate);
                builder
                    .with_client_auth_cert(certificates(certificate)?, private_key(key)?)
                    .map_err(|error| {
                        key.error(format_args!(
                            "has a key that does not go with the client certificate: {error}"
                        ))
                    })?
            }
        };
        config.alpn_protocols =
            vec![if protocol == Protocol::Grpc { "h2" } else { "http/1.1" }.into()];
        Ok(Self { connector: Arc::new(config).into(), name, roots_variable: files.roots_variable })
    }

    pub async fn wrap(&self, stream: TcpStream) -> Result<TlsStream<TcpStream>, String> {
        let error = match self.connector.connect(self.name.clone(), stream).await {
            Ok(stream) => return Ok(stream),
            Err(error) => error,
        };
        let cure = match error.get_ref().and_then(|error| error.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(
                CertificateError::UnknownIssuer
                | CertificateError::BadSignature
                | CertificateError::Other(_),
            )) => &format!("; {} names the certificates to trust", self.roots_variable),
            Some(rustls::Error::InvalidMessage(_)) | None => {
                "; if the server has no TLS, start its URL with http://"
            }
            Some(_) => "",
        };
        Err(format!("the TLS handshake failed: {error}{cure}"))
    }
}

/// Graviola would panic without them.
fn has_cpu_features() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;
        has!("aes")
            && has!("pclmulqdq")
            && has!("avx2")
            && has!("bmi1")
            && has!("bmi2")
            && has!("adx")
    }
    #[cfg(target_arch = "aarch64")]
    {
        use std::arch::is_aarch64_feature_detected as has;
        has!("neon") && has!("aes") && has!("pmull") && has!("sha2")
    }
}

fn read(file: &Setting) -> Result<Vec<u8>, SettingsError> {
    // The text may be a private key, so it is not repeated.
    if file.value.contains("-----") || file.value.len() > 512 {
        return Err(file.error("must be the path of a PEM file, not what the file holds"));
    }
    std::fs::read(&file.value).map_err(|error| {
        // So may a short one, in base64.
        let shown = if file.name.ends_with("_KEY") { "a file" } else { &file.value };
        file.error(format_args!("names {shown}, which cannot be read: {error}"))
    })
}

fn certificates(file: &Setting) -> Result<Vec<CertificateDer<'static>>, SettingsError> {
    let list: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(file)?).collect();
    list.ok().filter(|list| !list.is_empty()).ok_or_else(|| {
        file.error(format_args!("names {}, which has no certificate in PEM form", file.value))
    })
}

fn private_key(file: &Setting) -> Result<PrivateKeyDer<'static>, SettingsError> {
    PrivateKeyDer::from_pem_slice(&read(file)?).map_err(|_| {
        file.error(format_args!(
            "names {}, which has no unencrypted private key in PEM form; OTEL_EXPORTER_OTLP_CLIENT_KEY must name one",
            file.value
        ))
    })
}

/// The usual checks, with one addition. `openssl req -x509` marks a self-signed certificate as an
/// authority, and rustls refuses that from a server. Other SDKs take it if it is the very
/// certificate that the user named.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    named: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.usual.verify_server_cert(server, intermediates, name, ocsp, now) {
            // The dates have been checked by then.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(why)))
                if format!("{why:?}").contains("CaUsedAsEndEntity")
                    && self.named.contains(server) =>
            {
                verify_server_name(&ParsedCertificate::try_from(server)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
