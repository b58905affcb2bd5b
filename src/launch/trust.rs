//! The files through which each runtime trusts the CA. The system's store is never changed.

use std::path::{Path, PathBuf};
use std::{env, io};

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::pki_types::CertificateDer;

use super::files::{self, Readers};
use super::keystore;
use crate::config::Config;
use crate::failure::Failure;
use crate::saved::{certificates, read_text};
use crate::tls;

/// Settings in the user's own wgetrc that would lead around the proxy or distrust its CA.
const WGET_OVERRIDDEN: &[&str] = &[
    "cacertificate",
    "httpproxy",
    "httpsproxy",
    "noproxy",
    "useproxy",
];

pub const PHP_INI: &str = "crawlgate.ini";

pub struct Trust {
    /// The system's roots and the CA, for runtimes whose variable replaces their roots.
    pub bundle: String,
    /// What Node adds to its own roots.
    pub node_extra: String,
    /// What Deno adds to its own roots.
    pub deno_extra: String,
    /// A folder with one file of settings for PHP.
    pub php_folder: String,
    pub java_store: String,
    pub wgetrc: String,
    /// For Chromium's `--ignore-certificate-errors-spki-list`.
    pub key_hash: String,
}

impl Trust {
    /// `extra_roots` are included, because a client sees the real certificate of a tunnelled host.
    pub fn prepare(config: &Config, ca: &[CertificateDer<'static>]) -> Result<Self, Failure> {
        let folder = config.state_dir()?.join("trust");
        let ours = [ca, &config.tls.extra_roots].concat();
        let write_all = || {
            let all = without_repeats([tls::system_roots(), ours.clone()].concat());
            let bundle = keep(&folder, "bundle", "pem", tls::to_pem(&all).as_bytes())?;
            io::Result::Ok(Self {
                node_extra: extras(&folder, "NODE_EXTRA_CA_CERTS", &ours)?,
                deno_extra: extras(&folder, "DENO_CERT", &ours)?,
                php_folder: files::keep_folder(&folder, "php", &[(PHP_INI, &php_ini(&bundle))])?,
                java_store: keep(&folder, "java", "jks", &keystore::trust_store(&all))?,
                wgetrc: keep(
                    &folder,
                    "wget",
                    "rc",
                    wgetrc(&users_wgetrc(), &bundle).as_bytes(),
                )?,
                key_hash: ca.first().and_then(key_hash).unwrap_or_default(),
                bundle,
            })
        };
        write_all().map_err(|error| {
            Failure::other(format!("cannot write the trust files in {}: {error}; make that folder writable, or pass --state-dir", folder.display()))
        })
    }
}

fn keep(folder: &Path, stem: &str, extension: &str, content: &[u8]) -> io::Result<String> {
    let path = folder.join(format!("{}.{extension}", files::name_for(stem, [content])));
    // A wgetrc may hold passwords.
    let readers = if stem == "wget" {
        Readers::Owner
    } else {
        Readers::All
    };
    files::write(&path, content, readers)?;
    files::as_text(path)
}

/// The certificates that a runtime adds to its own roots: ours, and those that `variable` names.
fn extras(folder: &Path, variable: &str, ours: &[CertificateDer<'static>]) -> io::Result<String> {
    let inherited = env::var_os(variable).and_then(|path| certificates(&read_text(path).ok()?));
    let all = without_repeats([&inherited.unwrap_or_default(), ours].concat());
    keep(folder, "bundle", "pem", tls::to_pem(&all).as_bytes())
}

/// Sorted, so that the same roots always make the same file.
fn without_repeats(mut certificates: Vec<CertificateDer<'static>>) -> Vec<CertificateDer<'static>> {
    certificates.sort_by(|a, b| a.as_ref().cmp(b.as_ref()));
    certificates.dedup();
    certificates
}

fn key_hash(ca: &CertificateDer) -> Option<String> {
    let (_, ca) = x509_parser::parse_x509_certificate(ca).ok()?;
    Some(BASE64_STANDARD.encode(digest(&SHA256, ca.public_key().raw)))
}

fn php_ini(bundle: &str) -> String {
    let quoted = bundle
        .replace('\\', r"\\")
        .replace('"', r#"\""#)
        .replace('$', r"\$");
    format!("curl.cainfo = \"{quoted}\"\nopenssl.cafile = \"{quoted}\"\n")
}

fn users_wgetrc() -> String {
    let path = env::var_os("WGETRC")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".wgetrc")));
    path.and_then(|path| read_text(path).ok())
        .unwrap_or_default()
}

fn wgetrc(users: &str, bundle: &str) -> String {
    let is_kept = |line: &&str| {
        let name = line
            .split('=')
            .next()
            .unwrap_or_default()
            .trim()
            .replace(['_', '-'], "");
        !WGET_OVERRIDDEN.contains(&&*name.to_ascii_lowercase())
    };
    let kept: String = users
        .lines()
        .filter(is_kept)
        .flat_map(|line| [line, "\n"])
        .collect();
    format!("{kept}use_proxy = on\nca_certificate = {bundle}\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_wget_settings_stay_unless_they_lead_around_the_proxy() {
        let ours = wgetrc(
            "tries = 1\nUse-Proxy=off\nhttps_proxy = elsewhere\nca_certificate = old",
            "/new",
        );
        assert_eq!(ours, "tries = 1\nuse_proxy = on\nca_certificate = /new\n");
        assert_eq!(wgetrc(&ours, "/new"), ours);
    }
}
