//! An Ed25519 key, and the forms in which it is saved and published.

use std::fmt;

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair, Signature};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use pem::{EncodeConfig, LineEnding, Pem};
use serde_json::{Value, json};

const PEM_LABEL: &str = "PRIVATE KEY";

/// A private key. It is shown by its id alone.
pub struct SigningKey {
    pair: Ed25519KeyPair,
    /// The public key in base64url.
    public: String,
    id: String,
}

/// Why a text is no key to sign with.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum BadKey {
    NoKey,
    Several,
    Public,
    Encrypted,
    OpenSsh,
    NotEd25519,
}

impl SigningKey {
    pub fn generate() -> Result<Self, Unspecified> {
        Ed25519KeyPair::generate().map(Self::new)
    }

    /// Reads the one private key in a PEM text, which may hold other blocks too.
    pub fn from_pem(text: &str) -> Result<Self, BadKey> {
        let blocks = pem::parse_many(text).map_err(|_| BadKey::NoKey)?;
        let (private, others): (Vec<_>, Vec<_>) = blocks
            .iter()
            .partition(|block| block.tag().ends_with(PEM_LABEL));
        let is_public = |block: &&Pem| ["PUBLIC KEY", "CERTIFICATE"].contains(&block.tag());
        match private[..] {
            [] if others.iter().any(is_public) => Err(BadKey::Public),
            [] => Err(BadKey::NoKey),
            [block] if block.tag().starts_with("ENCRYPTED") => Err(BadKey::Encrypted),
            [block] if block.tag().starts_with("OPENSSH") => Err(BadKey::OpenSsh),
            [block] => Ed25519KeyPair::from_pkcs8(block.contents())
                .map(Self::new)
                .map_err(|_| BadKey::NotEd25519),
            _ => Err(BadKey::Several),
        }
    }

    fn new(pair: Ed25519KeyPair) -> Self {
        let public = BASE64_URL_SAFE_NO_PAD.encode(pair.public_key());
        // The required members in their order, with no white space (RFC 7638 §3, RFC 8037 §2).
        let members = format!(r#"{{"crv":"Ed25519","kty":"OKP","x":"{public}"}}"#);
        let id = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, members.as_bytes()));
        Self { pair, public, id }
    }

    /// The private key in PKCS#8 version 1, since OpenSSL 3.0 cannot read version 2.
    pub fn to_pem(&self) -> Result<String, Unspecified> {
        let block = Pem::new(PEM_LABEL, self.pair.to_pkcs8v1()?.as_ref());
        let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
        Ok(pem::encode_config(&block, config))
    }

    /// The JWK thumbprint, by which a signature names its key.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub(super) fn public_jwk(&self) -> Value {
        json!({"kty": "OKP", "crv": "Ed25519", "x": self.public, "kid": self.id, "use": "sig"})
    }

    pub(super) fn sign(&self, message: &[u8]) -> Result<Signature, Unspecified> {
        self.pair.try_sign(message)
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.id)
    }
}

impl fmt::Display for BadKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoKey => "it holds no PEM key, or a damaged one",
            Self::Several => "it holds more than one private key",
            Self::Public => "it holds only a public key or a certificate",
            Self::Encrypted => "its key needs a passphrase, which openssl pkey can remove",
            Self::OpenSsh => "it holds a key in OpenSSH's own format",
            Self::NotEd25519 => "its key is of another kind, or damaged",
        })
    }
}
