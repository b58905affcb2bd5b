//! The CA's two files: made once, then only ever read.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair, KeyUsagePurpose};
use time::{Duration, OffsetDateTime};

use super::{CA_ORGANISATION, leaf};
use crate::saved::read_text;
use crate::text;

pub const CERTIFICATE_FILE: &str = "ca.pem";
const KEY_FILE: &str = "ca.key";
const LOCK_FILE: &str = "ca.lock";

/// The first line of `ca.key`, where PEM readers skip it. A pair without it is format 1.
const FORMAT_MARK: &str = "# crawlgate CA format ";
const FORMAT: u32 = 1;

#[derive(Debug)]
pub enum CaError {
    /// The files are there, or one is, but they cannot serve.
    Unusable {
        folder: PathBuf,
        fault: String,
    },
    Newer {
        folder: PathBuf,
    },
    Unwritable {
        folder: PathBuf,
        error: io::Error,
    },
}

impl fmt::Display for CaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unusable { folder, fault } => write!(
                f,
                "the CA in {} cannot be used: {fault}; restore both files, or move {CERTIFICATE_FILE} and {KEY_FILE} away to get a new CA, which clients must then trust",
                folder.display()
            ),
            Self::Newer { folder } => write!(
                f,
                "the CA in {} was made by a newer crawlgate; upgrade this one",
                folder.display()
            ),
            Self::Unwritable { folder, error } => write!(
                f,
                "cannot create the CA in {}: {error}; make that folder writable, or choose another with [tls] ca_dir or --state-dir",
                folder.display()
            ),
        }
    }
}

pub struct Pair {
    pub certificate: String,
    pub key: String,
}

pub fn read_or_create(folder: &Path) -> Result<Pair, CaError> {
    let present =
        || [CERTIFICATE_FILE, KEY_FILE].map(|name| folder.join(name).symlink_metadata().is_ok());
    if present() != [true, true] {
        // Half a pair may be another process's work in progress: the lock waits for it.
        let created = lock(folder).and_then(|_lock| {
            if present() == [false, false] {
                create(folder)
            } else {
                Ok(())
            }
        });
        if let Err(error) = created
            && present() == [false, false]
        {
            return Err(CaError::Unwritable {
                folder: folder.into(),
                error,
            });
        }
    }
    let read = |name| {
        read_text(folder.join(name)).map_err(|error| CaError::Unusable {
            folder: folder.into(),
            fault: format!("cannot read {name}: {error}"),
        })
    };
    let pair = Pair {
        certificate: read(CERTIFICATE_FILE)?,
        key: read(KEY_FILE)?,
    };
    let format = pair
        .key
        .lines()
        .next()
        .and_then(|line| line.strip_prefix(FORMAT_MARK)?.trim().parse().ok());
    if format > Some(FORMAT) {
        return Err(CaError::Newer {
            folder: folder.into(),
        });
    }
    Ok(pair)
}

fn lock(folder: &Path) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    // Windows cannot lock a file that is open only for appending.
    let file = File::create(folder.join(LOCK_FILE))?;
    file.lock()?;
    Ok(file)
}

fn create(folder: &Path) -> io::Result<()> {
    let pair = generate().map_err(io::Error::other)?;
    // Both are written before either gets its name, so a full disk leaves no half pair.
    let stage = |content: &str| {
        // Only the owner can read a temporary file.
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(content.as_bytes())?;
        file.as_file().sync_all().map(|()| file)
    };
    let (key, certificate) = (stage(&pair.key)?, stage(&pair.certificate)?);
    #[cfg(unix)]
    certificate
        .as_file()
        .set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
    key.persist(folder.join(KEY_FILE))?;
    certificate.persist(folder.join(CERTIFICATE_FILE))?;
    Ok(())
}

fn generate() -> Result<Pair, rcgen::Error> {
    let key = KeyPair::generate()?;
    let serial = leaf::random_serial()?;
    let mut params = CertificateParams::default();
    // Trust stores mix up CAs of one name, so each gets its own.
    let tag = text::hex(&serial.as_ref()[..4]);
    params
        .distinguished_name
        .push(DnType::CommonName, format!("crawlgate CA {tag}"));
    params
        .distinguished_name
        .push(DnType::OrganizationName, CA_ORGANISATION);
    params.serial_number = Some(serial);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params.not_before = OffsetDateTime::now_utc() - Duration::DAY;
    params.not_after = params.not_before + Duration::days(3650);
    Ok(Pair {
        certificate: params.self_signed(&key)?.pem(),
        key: format!("{FORMAT_MARK}{FORMAT}\n{}", key.serialize_pem()),
    })
}
