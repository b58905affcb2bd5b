//! The variables that send each runtime to the proxy and make it trust the CA.

use std::env;
use std::process::Command;

use super::search_path::{SEPARATOR, users_folders};
use super::trust::PHP_INI;
use super::{Adapters, Trust, keystore};
use crate::rules::proxy_url::ProxyUrl;

pub const DEFAULT_NO_PROXY: &str = "localhost,127.0.0.1,::1";

/// aiohttp picks the variable by the URL's scheme, for WebSockets too.
const PROXY_VARIABLES: [&str; 6] = [
    "http_proxy",
    "https_proxy",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ws_proxy",
    "wss_proxy",
];
const NO_PROXY_VARIABLES: [&str; 2] = ["no_proxy", "NO_PROXY"];
const BUNDLE_VARIABLES: [&str; 8] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
    "PERL_LWP_SSL_CA_FILE",
    "MOJO_CA_FILE",
];
/// Our Java options start with this, so that a second round replaces them.
const FIRST_JAVA_OPTION: &str = "-Djavax.net.ssl.trustStoreType=JKS -Dhttp.proxyHost=";

pub struct Environment(pub Vec<(&'static str, String)>);

impl Environment {
    pub fn new(proxy: &ProxyUrl, no_proxy: &str, trust: Trust, adapters: &Adapters) -> Self {
        let java = java_options(
            &env::var("JAVA_TOOL_OPTIONS").unwrap_or_default(),
            proxy,
            no_proxy,
            &trust.java_store,
        );
        let mut variables = Vec::new();
        variables.extend(PROXY_VARIABLES.map(|name| (name, proxy.with_credentials())));
        variables.extend(NO_PROXY_VARIABLES.map(|name| (name, no_proxy.into())));
        variables.extend(BUNDLE_VARIABLES.map(|name| (name, trust.bundle.clone())));
        variables.extend([
            ("WGETRC", trust.wgetrc),
            ("NODE_USE_ENV_PROXY", "1".into()),
            ("NODE_EXTRA_CA_CERTS", trust.node_extra),
            ("DENO_CERT", trust.deno_extra),
            ("JAVA_TOOL_OPTIONS", java),
            ("PHP_INI_SCAN_DIR", php_scan_dir(&trust.php_folder)),
            ("PERL_LWP_ENV_PROXY", "1".into()),
            ("MOJO_PROXY", "1".into()),
            ("CRAWLGATE_CA_SPKI", trust.key_hash),
        ]);
        variables.extend(adapters.variables());
        Self(variables)
    }

    /// Sets the variables, and removes those of crawlgate's own that may hold secrets. The parent
    /// proxy's would also give the command a way around.
    pub fn apply(self, command: &mut Command) -> &mut Command {
        command
            .envs(self.0)
            .env_remove("CRAWLGATE_UPSTREAM_PROXY")
            .env_remove("CRAWLGATE_STORE")
            .env_remove("CRAWLGATE_ALERT_WEBHOOK")
    }
}

/// A warning that names the hosts which the inherited `no_proxy` would have sent around the proxy.
pub fn dropped_from_no_proxy(no_proxy: &str) -> Option<String> {
    let inherited = NO_PROXY_VARIABLES
        .map(|name| env::var(name).unwrap_or_default())
        .join(",");
    let mut dropped = Vec::new();
    for host in hosts(&inherited) {
        if !hosts(no_proxy).any(|kept| kept == host) && !dropped.contains(&host) {
            dropped.push(host);
        }
    }
    (!dropped.is_empty()).then(|| format!("dropped {} from no_proxy, so that no request goes unchecked; --no-proxy LIST sets another", dropped.join(", ")))
}

fn hosts(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ']).filter(|host| !host.is_empty())
}

fn php_scan_dir(ours: &str) -> String {
    let inherited = env::var("PHP_INI_SCAN_DIR");
    // An empty entry stands for the folder that PHP reads when the variable is not set.
    let mut folders = inherited
        .as_deref()
        .map_or(vec![""], |list| users_folders(list, PHP_INI));
    folders.push(ours);
    folders.join(SEPARATOR)
}

fn java_options(inherited: &str, proxy: &ProxyUrl, no_proxy: &str, store: &str) -> String {
    // Later options win, so the user's own stay in front.
    let (before, ours) = inherited
        .split_once(FIRST_JAVA_OPTION)
        .unwrap_or((inherited, ""));
    let last = format!("-Djavax.net.ssl.trustStorePassword={}", keystore::PASSWORD);
    let users = [
        before,
        ours.split_once(&last)
            .map_or("", |(_, after)| after.trim_start()),
    ]
    .concat();
    // Java has no escapes, but joins quoted pieces as a shell does.
    let store = format!("\"{}\"", store.replace('"', "\"'\"'\""));
    let (host, port, direct) = (
        proxy.host.bare(),
        proxy.port,
        java_non_proxy_hosts(no_proxy),
    );
    let options = format!(
        "{} {FIRST_JAVA_OPTION}{host} -Dhttp.proxyPort={port} -Dhttps.proxyHost={host} -Dhttps.proxyPort={port} \
         -Dhttp.nonProxyHosts={direct} -Djavax.net.ssl.trustStore={store} {last}",
        users.trim()
    );
    options.trim_start().into()
}

/// In `no_proxy` a name covers its subdomains. Java wants a pattern for them.
fn java_non_proxy_hosts(no_proxy: &str) -> String {
    let pattern = |host: &str| match host.parse() {
        Ok(std::net::IpAddr::V6(_)) => format!("[{host}]"),
        Err(_) if host.contains('.') => format!("{0}|*.{0}", host.trim_start_matches(['*', '.'])),
        _ => host.into(),
    };
    hosts(no_proxy).map(pattern).collect::<Vec<_>>().join("|")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn java_options_keep_the_users_and_replace_our_earlier_ones() {
        let options = |inherited: &str, proxy| {
            java_options(
                inherited,
                &ProxyUrl::parse(proxy).unwrap(),
                "::1,.a.test",
                "/a \"b",
            )
        };
        let first = options("-Xmx1g", "a.test:1");
        assert!(
            first.starts_with("-Xmx1g -D")
                && first.contains(
                    r#"Hosts=[::1]|a.test|*.a.test -Djavax.net.ssl.trustStore="/a "'"'"b" "#
                ),
            "{first}"
        );
        assert_eq!(
            options(&format!("{first} -Xss1m"), "b.test:2"),
            options("-Xmx1g -Xss1m", "b.test:2")
        );
    }
}
