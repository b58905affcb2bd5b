//! The adapters, which make Python's and Node's libraries wait, and the variables that load them.

use std::env;
use std::path::{self, Path};

use super::files::{self, TextFile};
use super::search_path::{SEPARATOR, users_folders};
use crate::config::Config;
use crate::failure::Failure;

macro_rules! embed {
    ($($name:literal,)*) => {
        &[$(($name, include_str!(concat!("../../adapters/", $name)))),*]
    };
}

const FILES: &[TextFile] = embed![
    "node/axios.cjs",
    "node/chromium.cjs",
    "node/crawlee.cjs",
    "node/crawlgate.cjs",
    "node/fetch-tunnel.cjs",
    "node/fetch.cjs",
    "node/n8n.cjs",
    "node/patch.cjs",
    "node/proxy.cjs",
    "node/selenium.cjs",
    "python/_crawlgate/__init__.py",
    "python/_crawlgate/faults.py",
    "python/_crawlgate/for_aiohttp.py",
    "python/_crawlgate/for_certifi.py",
    "python/_crawlgate/for_http_client.py",
    "python/_crawlgate/for_httpx.py",
    "python/_crawlgate/for_scrapy.py",
    "python/_crawlgate/for_selenium.py",
    "python/_crawlgate/for_urllib3.py",
    "python/_crawlgate/proxy.py",
    "python/sitecustomize.py",
];
const PYTHON_PACKAGE: &str = "_crawlgate";
const NODE_ENTRY: &str = "crawlgate.cjs";
const REQUIRE: &str = "--require \"";

/// The adapters on disk, or none.
#[derive(Default)]
pub struct Adapters {
    folder: Option<String>,
}

impl Adapters {
    /// Keeps them in the state folder.
    pub fn prepare(config: &Config) -> Result<Self, Failure> {
        let state_dir = config.state_dir()?;
        let folder = files::keep_folder(&state_dir.join("adapters"), "version", FILES);
        folder.map(Self::in_folder).map_err(|error| {
            Failure::other(format!(
                "cannot keep the adapters in {}: {error}; pass another --state-dir, or --no-adapters",
                state_dir.display()
            ))
        })
    }

    /// Writes them to a folder of the user's choice.
    pub fn write_to(folder: &Path) -> Result<Self, Failure> {
        let written = path::absolute(folder).and_then(|folder| {
            files::write_folder(&folder, FILES)?;
            files::as_text(folder)
        });
        written.map(Self::in_folder).map_err(|error| {
            Failure::other(format!(
                "cannot write the adapters to {}: {error}; choose another --out",
                folder.display()
            ))
        })
    }

    fn in_folder(folder: String) -> Self {
        Self {
            folder: Some(folder),
        }
    }

    /// Says what is left out because of the folder's name.
    pub fn warning(&self) -> Option<String> {
        let folder = self.folder.as_ref()?;
        folder.contains(SEPARATOR).then(|| {
            format!(
                "left Python's adapters out, since PYTHONPATH cannot name {folder}; choose a folder with no {SEPARATOR:?} in its path"
            )
        })
    }

    /// The user's own settings stay. Adapters that were inherited go, also if there are none here.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let python = self.path(&["python"]);
        let python = python.filter(|folder| !folder.contains(SEPARATOR));
        let node = self.path(&["node", NODE_ENTRY]);
        [
            variable("PYTHONPATH", python, python_path),
            variable("NODE_OPTIONS", node, node_options),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    fn path(&self, parts: &[&str]) -> Option<String> {
        let folder = self.folder.as_deref()?;
        Some([&[folder], parts].concat().join(path::MAIN_SEPARATOR_STR))
    }
}

/// Nothing if the variable is to stay as it is.
fn variable(
    name: &'static str,
    ours: Option<String>,
    join: fn(Option<&str>, &str) -> String,
) -> Option<(&'static str, String)> {
    let inherited = env::var_os(name).unwrap_or_default().into_string().ok()?;
    let value = join(ours.as_deref(), &inherited);
    (ours.is_some() || value != inherited).then_some((name, value))
}

fn python_path(ours: Option<&str>, inherited: &str) -> String {
    let mut folders = Vec::from_iter(ours);
    folders.extend(users_folders(inherited, PYTHON_PACKAGE));
    folders.join(SEPARATOR)
}

/// Ours comes first, since the user's own preloads may load libraries.
fn node_options(ours: Option<&str>, inherited: &str) -> String {
    let earlier = inherited
        .split_once(&format!("{NODE_ENTRY}\""))
        .and_then(|(start, after)| Some((start.rsplit_once(REQUIRE)?.0, after)));
    let users = match earlier {
        Some((before, after)) => format!("{before}{}", after.trim_start()),
        None => inherited.to_owned(),
    };
    let Some(ours) = ours else {
        return users;
    };
    let escaped = ours.replace('\\', r"\\").replace('"', r#"\""#);
    format!("{REQUIRE}{escaped}\" {users}").trim_end().into()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn node_options_keep_the_users_and_replace_our_earlier_one() {
        let users = r#"--require "my setup.cjs" --no-warnings"#;
        let first = node_options(Some(r#"/a "b\/crawlgate.cjs"#), users);
        assert_eq!(
            first,
            format!(r#"--require "/a \"b\\/crawlgate.cjs" {users}"#)
        );
        assert_eq!(node_options(None, &first), users);
        assert_eq!(
            node_options(Some("/c/crawlgate.cjs"), &format!("--expose-gc {first}")),
            format!(r#"--require "/c/crawlgate.cjs" --expose-gc {users}"#)
        );
    }

    #[test]
    fn every_source_file_is_embedded() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("adapters");
        for folder in ["node", "python", "python/_crawlgate"] {
            for file in fs::read_dir(root.join(folder)).unwrap() {
                let name = format!("{folder}/{}", file.unwrap().file_name().display());
                let is_source = name.ends_with(".py") || name.ends_with(".cjs");
                assert!(
                    !is_source || FILES.iter().any(|(known, _)| *known == name),
                    "{name}"
                );
            }
        }
    }
}
