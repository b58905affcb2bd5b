//! The cure that fits each way in which a handshake with a site can fail.

use std::io;

use rustls::{AlertDescription as Alert, CertificateError, Error};

/// The cure for a host that crawlgate cannot speak TLS with, though its client may.
pub const TUNNEL: &str = "give the host a [[hosts]] entry with action = \"tunnel\"";

/// What failed, and what to do about it.
pub fn explain(error: &io::Error) -> String {
    let Some(cause) = error.get_ref().and_then(|cause| cause.downcast_ref()) else {
        return format!(
            "the site broke off the handshake ({error}); try again later, and if it always does, it may need ciphers that crawlgate lacks, so {TUNNEL}"
        );
    };
    match cause {
        Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
            "its certificate leads to no known root; add the intermediate that the site leaves out, its private CA, \
             or its self-signed certificate to [tls] extra_roots"
                .into()
        }
        Error::InvalidCertificate(_) => format!(
            "{cause}; to fetch it all the same, give the host a [[hosts]] entry with verify = false and a reason"
        ),
        Error::AlertReceived(Alert::BadCertificate | Alert::CertificateRequired) => {
            format!("it wants a client certificate; {TUNNEL}")
        }
        Error::AlertReceived(
            Alert::HandshakeFailure | Alert::InsufficientSecurity | Alert::ProtocolVersion,
        )
        | Error::PeerIncompatible(_) => {
            format!("it needs ciphers or a TLS version that crawlgate lacks ({cause}); {TUNNEL}")
        }
        Error::AlertReceived(Alert::NoApplicationProtocol) => {
            "it does not speak the HTTP version that was offered; set [network] http2 = \"always\"".into()
        }
        Error::InvalidMessage(_) => "it did not answer in TLS; check the URL's scheme and port".into(),
        _ => format!("{cause}; check the host's name and port"),
    }
}
