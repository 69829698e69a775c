//! TLS for both ends.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig,
    SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// Why TLS cannot be set up.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A certificate or a key cannot be read.
    #[error("cannot read a PEM {what} from {}: {cause}", path.display())]
    File {
        /// Which of the two.
        what: &'static str,
        /// Its file.
        path: PathBuf,
        /// What is wrong.
        cause: String,
    },
    /// The client has nothing to verify a server with.
    #[error("no trusted certificates were found; set SSL_CERT_FILE to a PEM file that has some")]
    NoRoots,
    /// The files were read, but make no configuration.
    #[error("the TLS certificate and key cannot be used together: {0}")]
    Unusable(#[from] rustls::Error),
}

/// The server's end, from a certificate chain and its key in PEM files.
pub fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor, Error> {
    let unreadable = |what, path: &Path, cause: &dyn Display| Error::File {
        what,
        path: path.to_owned(),
        cause: cause.to_string(),
    };
    let chain: Vec<_> = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect)
        .map_err(|error| unreadable("certificate", certificate, &error))?;
    if chain.is_empty() {
        return Err(unreadable("certificate", certificate, &"it holds none"));
    }
    let key = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable("key", key, &error))?;
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    Ok(Arc::new(config).into())
}

/// The client's end, which trusts these certificates.
pub(crate) fn connector(trusted: Vec<CertificateDer<'static>>) -> Result<TlsConnector, Error> {
    let provider = provider();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), Arc::clone(&provider))
        .build()
        .map_err(|_| Error::NoRoots)?;
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { chains, trusted }))
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds without CMake")]
fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

/// The usual verification, which also lets a server present a trusted certificate itself.
/// `openssl req -x509` marks its certificates as authorities, and WebPKI refuses those as leaves.
#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.chains.verify_server_cert(leaf, intermediates, name, ocsp, now) {
            // Dates are checked before that mark, and have errors of their own.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                if self.trusted.iter().any(|trusted| trusted == leaf) =>
            {
                verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    /// A certificate for `skep.test` as `openssl req -x509` makes them, and its key.
    fn self_signed(last_year: i32) -> (rcgen::Certificate, KeyPair) {
        let mut params = CertificateParams::new(["skep.test".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = date_time_ymd(last_year, 1, 1);
        let key = KeyPair::generate().unwrap();
        (params.self_signed(&key).unwrap(), key)
    }

    async fn shakes_hands(
        (served, key): &(rcgen::Certificate, KeyPair),
        trusted: &rcgen::Certificate,
        name: &'static str,
    ) -> bool {
        let pem = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&pem, served.pem() + &key.serialize_pem()).unwrap();
        let (near, far) = tokio::io::duplex(1 << 16);
        let server = acceptor(pem.path(), pem.path()).unwrap().accept(far);
        let client = connector(vec![trusted.der().clone()]).unwrap();
        tokio::join!(client.connect(name.try_into().unwrap(), near), server).0.is_ok()
    }

    #[tokio::test]
    async fn a_self_signed_certificate_must_be_trusted_current_and_for_the_name() {
        let (good, other, expired) = (self_signed(3000), self_signed(3000), self_signed(2000));
        assert!(shakes_hands(&good, &good.0, "skep.test").await);
        assert!(!shakes_hands(&good, &good.0, "other.test").await);
        assert!(!shakes_hands(&good, &other.0, "skep.test").await);
        assert!(!shakes_hands(&expired, &expired.0, "skep.test").await);
    }
}
