//! The document in which sites look up public keys, and the headers that prove whose it is.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::error::Unspecified;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use sfv::{key_ref, string_ref};

use super::{Component, SignatureAgent, SigningKey, Statement, bytes_member};

pub const DIRECTORY_PATH: &str = "/.well-known/http-message-signatures-directory";
const MEDIA_TYPE: &str = "application/http-message-signatures-directory+json";
/// A static file cannot be signed for each request.
const LIFETIME: SignedDuration = SignedDuration::from_hours(365 * 24);

/// A response for a web server to give as it is.
pub struct Directory {
    /// A JSON Web Key Set.
    pub body: String,
    pub headers: [(&'static str, String); 5],
    pub expires: Timestamp,
}

impl Directory {
    /// Each key signs the host and the body, so that nobody can serve a copy as their own.
    pub fn new(
        agent: &SignatureAgent,
        keys: &[Arc<SigningKey>],
        now: Timestamp,
    ) -> Result<Self, Unspecified> {
        let public: Vec<_> = keys.iter().map(|key| key.public_jwk()).collect();
        let body = format!("{}\n", json!({ "keys": public }));
        let hash = digest(&SHA256, body.as_bytes());
        let content_digest = bytes_member(key_ref("sha-256"), hash.as_ref());
        let authority = agent.origin.authority();
        let expires = now + LIFETIME;
        let statement = Statement {
            components: [
                Component {
                    is_from_request: true,
                    ..Component::new(string_ref("@authority"), &authority)
                },
                Component::new(string_ref("content-digest"), &content_digest),
            ],
            created: now,
            expires,
            nonce: None,
            tag: string_ref("http-message-signatures-directory"),
        };
        let (mut inputs, mut signatures) = (Vec::new(), Vec::new());
        for (key, number) in keys.iter().zip(1..) {
            let signed = statement.sign(key, key_ref(&format!("sig{number}")))?;
            inputs.push(signed.input);
            signatures.push(signed.signature);
        }
        let headers = [
            ("Content-Type", MEDIA_TYPE.into()),
            // Compression on the way would change the digest.
            ("Cache-Control", "max-age=86400, no-transform".into()),
            ("Content-Digest", content_digest),
            ("Signature-Input", inputs.join(", ")),
            ("Signature", signatures.join(", ")),
        ];
        Ok(Self {
            body,
            headers,
            expires,
        })
    }
}
