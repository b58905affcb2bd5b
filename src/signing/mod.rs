//! Signed requests: Web Bot Auth, which is a profile of HTTP Message Signatures (RFC 9421).
//!
//! `Signature-Agent` is a plain string, as Cloudflare documents it. Later drafts make it a dictionary.

mod directory;
mod key;
#[cfg(test)]
mod tests;

use std::fmt::{self, Write};
use std::sync::Arc;

use aws_lc_rs::error::Unspecified;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::{SignedDuration, Timestamp};
use sfv::{
    DictionarySerializer, Integer, ItemSerializer, KeyRef, ListSerializer, StringRef, key_ref,
    string_ref,
};

pub use self::directory::{DIRECTORY_PATH, Directory};
pub use self::key::SigningKey;
use crate::http::{Fields, Origin, Scheme, Target};

const LIFETIME: SignedDuration = SignedDuration::from_secs(60);
/// The only length that Cloudflare's library takes for a nonce.
const NONCE_BYTES: usize = 64;
const LABEL: &KeyRef = key_ref("sig1");

/// A key, and the place where sites can look it up.
#[derive(Debug)]
pub struct Signer {
    pub key: Arc<SigningKey>,
    pub agent: SignatureAgent,
}

/// The HTTPS origin that serves a key's directory.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct SignatureAgent {
    origin: Origin,
    /// The value of `Signature-Agent`.
    header: String,
}

/// One part of a message that a signature covers (RFC 9421 §2).
struct Component<'a> {
    name: &'static StringRef,
    /// Whether it belongs to the request that a signed response answers.
    is_from_request: bool,
    value: &'a str,
}

/// What one signature says.
struct Statement<'a> {
    components: [Component<'a>; 2],
    created: Timestamp,
    expires: Timestamp,
    nonce: Option<&'a StringRef>,
    tag: &'static StringRef,
}

/// One member each of `Signature-Input` and `Signature`.
struct Signed {
    input: String,
    signature: String,
}

impl Signer {
    /// Signs a request's head, unless its client has signed it already.
    pub fn sign(
        &self,
        fields: &mut Fields,
        origin: &Origin,
        now: Timestamp,
    ) -> Result<(), Unspecified> {
        if fields.get("Signature").is_some() {
            return Ok(());
        }
        let mut nonce = [0; NONCE_BYTES];
        aws_lc_rs::rand::fill(&mut nonce)?;
        let nonce = BASE64_STANDARD.encode(nonce);
        let authority = origin.authority();
        let statement = Statement {
            components: [
                Component::new(string_ref("@authority"), &authority),
                Component::new(string_ref("signature-agent"), &self.agent.header),
            ],
            created: now,
            expires: now + LIFETIME,
            nonce: Some(string_ref(&nonce)),
            tag: string_ref("web-bot-auth"),
        };
        let Signed { input, signature } = statement.sign(&self.key, LABEL)?;
        // A verifier that takes Host as it is must find the normal form too (RFC 9421 §2.2.3).
        fields.set("Host", &authority);
        fields.set("Signature-Agent", &self.agent.header);
        fields.set("Signature-Input", input);
        fields.set("Signature", signature);
        Ok(())
    }
}

impl SignatureAgent {
    /// Reads an origin, or the URL of its directory. An error never repeats the text.
    pub fn parse(text: &str) -> Result<Self, String> {
        const EXAMPLE: &str = "write it like \"https://acme.example\"";
        let target = Target::parse(text).ok();
        let target = target
            .filter(|target| target.origin.scheme == Scheme::Https && !text.contains(['@', '#']))
            .ok_or(format!(
                "sites look a key up only at a public https:// address; {EXAMPLE}"
            ))?;
        if !["/", DIRECTORY_PATH].contains(&target.path_and_query()) {
            return Err(format!(
                "sites look a key up only at {DIRECTORY_PATH}, so leave the path out; {EXAMPLE}"
            ));
        }
        let url = target.origin.to_string();
        let url = StringRef::from_str(&url).map_err(|_| EXAMPLE)?;
        Ok(Self {
            header: ItemSerializer::new(url).finish(),
            origin: target.origin,
        })
    }
}

impl fmt::Display for SignatureAgent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.origin.fmt(f)
    }
}

impl<'a> Component<'a> {
    fn new(name: &'static StringRef, value: &'a str) -> Self {
        Self {
            name,
            is_from_request: false,
            value,
        }
    }

    fn identifier(&self) -> sfv::Item {
        let mut item = sfv::Item::new(self.name.to_owned());
        if self.is_from_request {
            item.params.insert(key_ref("req").to_owned(), true.into());
        }
        item
    }
}

impl Statement<'_> {
    /// Builds the signature base, and signs it (RFC 9421 §2.5 and §3.1).
    fn sign(&self, key: &SigningKey, label: &KeyRef) -> Result<Signed, Unspecified> {
        let mut base = String::new();
        let mut parameters = String::new();
        let mut list = ListSerializer::with_buffer(&mut parameters);
        let mut covered = list.inner_list();
        for component in &self.components {
            let identifier = component.identifier();
            covered.item(&identifier);
            let identifier = sfv::FieldType::serialize(&identifier);
            let _ = writeln!(base, "{identifier}: {}", component.value);
        }
        // No timestamp is near the 15 digits that an integer may have.
        let seconds = |time: Timestamp| Integer::constant(time.as_second());
        let mut named = covered.finish();
        named.parameter(key_ref("created"), seconds(self.created));
        named.parameter(key_ref("expires"), seconds(self.expires));
        named.parameter(key_ref("keyid"), string_ref(key.id()));
        named.parameter(key_ref("alg"), string_ref("ed25519"));
        if let Some(nonce) = self.nonce {
            named.parameter(key_ref("nonce"), nonce);
        }
        named.parameter(key_ref("tag"), self.tag);
        let _ = write!(base, "\"@signature-params\": {parameters}");

        Ok(Signed {
            input: format!("{label}={parameters}"),
            signature: bytes_member(label, key.sign(base.as_bytes())?.as_ref()),
        })
    }
}

/// A dictionary's member whose value is a byte sequence (RFC 9651 §3.3.5).
fn bytes_member(name: &KeyRef, bytes: &[u8]) -> String {
    let mut member = String::new();
    DictionarySerializer::with_buffer(&mut member).bare_item(name, bytes);
    member
}
