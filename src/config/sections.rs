//! Each section's keys and defaults.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use tracing::level_filters::LevelFilter;

use super::overrides::{Override, Overrides};
use super::reader::{Result, Source, Table, Value};
use super::values::{self, choice, count_from, duration, switch, timeout};
use super::{
    AdminConfig, Config, ConfigError, Http2, Kept, LogConfig, LogFormat, NetworkConfig,
    OnStoreDown, PaceConfig, RecordConfig, RobotsConfig, StoreChoice, TlsConfig, Webhook, cache,
    clients, hosts, locate, permits, signing,
};
use crate::rules::address::AddressPolicy;
use crate::rules::hours::Hours;
use crate::rules::identity::Identity;
use crate::rules::proxy_url::ProxyUrl;
use crate::rules::purpose::PURPOSES;
use crate::rules::queue::Per;
use crate::rules::robots::MAX_AGE;
use crate::text;

pub fn read(source: &Source, overrides: &Overrides) -> Result<Config> {
    let document = source.parse()?;
    let keys = &[
        "listen",
        "mode",
        "api_calls",
        "presets",
        "state_dir",
        "identity",
        "robots",
        "pace",
        "cache",
        "tls",
        "network",
        "log",
        "admin",
        "alerts",
        "hosts",
        "clients",
        "permits",
    ];
    let root = Value::root(source, &document).table(keys)?;
    let listen = overridable(&overrides.listen, &root, "listen", values::parse_listen)?;
    let listen = listen.unwrap_or((Ipv4Addr::LOCALHOST, 9309).into());
    let state_dir = overrides
        .state_dir
        .clone()
        .or(root.get("state_dir", values::path)?)
        .or_else(locate::default_state_dir);
    let mut warnings = Vec::new();
    let log_table = root.section(
        "log",
        &["level", "format", "record", "keep", "max_size", "shared"],
    )?;
    let pace = pace(&root, overrides, &mut warnings)?;
    let (hosts, grouping) = hosts::entries(&root, pace.per, &mut warnings)?;
    let identity = identity(&root, overrides, &mut warnings)?;
    let clients = clients::entries(&root, identity.fixed.as_ref())?;
    let has_budgets = pace.max_per_day.or(pace.max_requests).is_some()
        || hosts.iter().any(|(_, entry)| entry.max_per_day.is_some())
        || clients.iter().any(|client| client.max_per_day.is_some());
    let mut config = Config {
        api_calls: root
            .get("api_calls", values::api_calls)?
            .unwrap_or_default(),
        permits: permits::entries(&root, &clients, &hosts, &mut warnings)?,
        mode: root.get("mode", values::mode)?.unwrap_or_default(),
        file: source.file.clone(),
        listen,
        state_dir: state_dir.map(|path| std::path::absolute(&path).unwrap_or(path)),
        identity,
        robots: robots(&root)?,
        pace,
        cache: cache::read(&root)?,
        tls: tls(&root)?,
        network: network(&root, listen, overrides)?,
        log: log(&log_table)?,
        record: record(&log_table)?,
        admin: admin(&root, overrides)?,
        webhook: webhook(&root, overrides)?,
        clients,
        hosts,
        grouping,
        has_budgets,
        blocks: Default::default(),
        warnings,
    };
    // No error, since a command that only reads the record may lack the store's variable.
    if config.record.is_shared && !matches!(config.pace.store, StoreChoice::Valkey(_)) {
        let warning = "[log] shared does nothing, since the store is no Valkey; give [pace] store a redis:// URL, or remove the key";
        config.warnings.push(warning.into());
    }
    config.settle_exposure().map_err(|(key, fault)| {
        root.value(key)
            .map_or(ConfigError(fault.clone()), |value| value.error(fault))
    })?;
    config.network.addresses.own.extend(config.admin.listen);
    Ok(config)
}

fn overridable<T>(
    given: &Option<Override>,
    table: &Table,
    key: &str,
    parse: fn(&str) -> std::result::Result<T, String>,
) -> Result<Option<T>> {
    given.as_ref().map_or_else(
        || table.get(key, |value| value.parsed(parse)),
        |given| given.read(parse).map(Some),
    )
}

fn identity(root: &Table, overrides: &Overrides, warnings: &mut Vec<String>) -> Result<Identity> {
    let table = root.section(
        "identity",
        &[
            "user_agent",
            "robots_name",
            "require_contact",
            "purposes",
            "signing_key",
            "signature_agent",
        ],
    )?;
    let fixed = signing::general_agent(&table, overrides.agent.clone())?;
    let require_contact = table.get("require_contact", switch)?.unwrap_or(false);
    if require_contact && fixed.as_ref().is_some_and(|agent| !agent.has_contact) {
        warnings.extend(table.remark(
            "user_agent",
            "require_contact will refuse every request; add a URL or an e-mail address",
        ));
    }
    Ok(Identity {
        fixed,
        require_contact,
        purposes: table.list("purposes", choice(PURPOSES))?,
    })
}

fn robots(root: &Table) -> Result<RobotsConfig> {
    let table = root.section(
        "robots",
        &[
            "ttl",
            "error_ttl",
            "timeout",
            "retries",
            "on_auth_error",
            "visit_time",
        ],
    )?;
    let lifetime = |value: &Value| {
        let too_long =
            || value.error("RFC 9309 lets a copy be kept for a day at most; write \"24h\" or less");
        Some(duration(value)?)
            .filter(|ttl| *ttl <= MAX_AGE)
            .ok_or_else(too_long)
    };
    Ok(RobotsConfig {
        ttl: table
            .get("ttl", lifetime)?
            .unwrap_or(Duration::from_secs(3600)),
        error_ttl: table
            .get("error_ttl", duration)?
            .unwrap_or(Duration::from_secs(60)),
        timeout: table
            .get("timeout", timeout)?
            .unwrap_or(Duration::from_secs(10)),
        retries: table.get("retries", count_from(0))?.unwrap_or(2),
        visit_time: table.get("visit_time", switch)?.unwrap_or(false),
        on_auth_error: table
            .get("on_auth_error", values::on_auth_error)?
            .unwrap_or_default(),
    })
}

fn pace(root: &Table, overrides: &Overrides, warnings: &mut Vec<String>) -> Result<PaceConfig> {
    // n8n, aiohttp and Node's fetch give up at 300 s.
    const MAX_WAIT: Duration = Duration::from_secs(270);
    const MAX_HOLD: Duration = Duration::from_secs(2 * 60 * 60);

    let table = root.section(
        "pace",
        &[
            "delay",
            "asset_delay",
            "assets",
            "concurrency",
            "per",
            "max_wait",
            "max_hold",
            "max_queue",
            "max_per_day",
            "stop_after",
            "rest",
            "hours",
            "store",
            "on_store_down",
        ],
    )?;
    let max_wait = table.get("max_wait", duration)?.unwrap_or(MAX_WAIT);
    // Whoever chose another max_wait meant it for every request.
    let max_hold = if max_wait == MAX_WAIT {
        MAX_HOLD
    } else {
        max_wait
    };
    let pace = PaceConfig {
        delay: overrides
            .delay
            .or(table.get("delay", duration)?)
            .unwrap_or(Duration::from_secs(1)),
        asset_delay: table
            .get("asset_delay", duration)?
            .unwrap_or(Duration::from_millis(100)),
        assets: overrides
            .assets
            .or(table.get("assets", values::assets)?)
            .unwrap_or_default(),
        concurrency: table.get("concurrency", count_from(1))?.unwrap_or(1),
        per: table
            .get(
                "per",
                choice(&[("host", Per::Host), ("domain", Per::Domain)]),
            )?
            .unwrap_or_default(),
        max_wait,
        max_hold: table.get("max_hold", duration)?.unwrap_or(max_hold),
        max_queue: table.get("max_queue", count_from(0))?.unwrap_or(1000),
        max_per_day: table.get("max_per_day", count_from(1))?,
        max_requests: overrides.max_requests,
        stop_after: table.get("stop_after", count_from(0))?.unwrap_or(20),
        rest: table
            .get("rest", duration)?
            .unwrap_or(Duration::from_secs(60)),
        hours: table.get("hours", |value| value.parsed(Hours::parse))?,
        store: overridable(&overrides.store, &table, "store", StoreChoice::parse)?
            .unwrap_or_default(),
        on_store_down: table
            .get(
                "on_store_down",
                choice(&[
                    ("refuse", OnStoreDown::Refuse),
                    ("memory", OnStoreDown::Memory),
                ]),
            )?
            .unwrap_or(OnStoreDown::Refuse),
    };
    if pace.delay > pace.max_wait && overrides.delay.is_none() {
        let remark = format!(
            "{} is longer than max_wait, so a request that follows another will be refused; raise max_wait, or check the unit",
            text::duration(pace.delay)
        );
        warnings.extend(table.remark("delay", &remark));
    }
    Ok(pace)
}

fn tls(root: &Table) -> Result<TlsConfig> {
    let table = root.section("tls", &["ca_dir", "extra_roots", "proxy_names"])?;
    Ok(TlsConfig {
        ca_dir: table.get("ca_dir", values::path)?,
        proxy_names: table.list("proxy_names", values::proxy_name)?,
        extra_roots: table
            .list("extra_roots", values::root_certificates)?
            .concat(),
    })
}

fn network(root: &Table, listen: SocketAddr, overrides: &Overrides) -> Result<NetworkConfig> {
    let keys = &[
        "private",
        "allow",
        "deny",
        "via",
        "http2",
        "connect_timeout",
        "response_timeout",
        "max_connections",
        "upstream_proxy",
        "resolve",
    ];
    let table = root.section("network", keys)?;
    let private = table.get(
        "private",
        choice(&[("auto", None), ("allow", Some(true)), ("deny", Some(false))]),
    )?;
    let http2 = &[
        ("auto", Http2::Auto),
        ("always", Http2::Always),
        ("never", Http2::Never),
    ];
    Ok(NetworkConfig {
        addresses: AddressPolicy {
            allow_private: false,
            allow: table.list("allow", values::range)?,
            deny: table.list("deny", values::range)?,
            own: vec![listen],
        },
        private: private.flatten(),
        via: table.get("via", values::switch_or_auto)?.flatten(),
        http2: table.get("http2", choice(http2))?.unwrap_or_default(),
        connect_timeout: table
            .get("connect_timeout", timeout)?
            .unwrap_or(Duration::from_secs(10)),
        response_timeout: table
            .get("response_timeout", timeout)?
            .unwrap_or(Duration::from_secs(300)),
        max_connections: table
            .get("max_connections", count_from(1))?
            .unwrap_or(10_000),
        upstream_proxy: overridable(
            &overrides.upstream_proxy,
            &table,
            "upstream_proxy",
            ProxyUrl::parse,
        )?,
        resolve: table
            .get("resolve", hosts::resolve_table)?
            .unwrap_or_default(),
    })
}

fn log(table: &Table) -> Result<LogConfig> {
    let levels = &[
        ("off", LevelFilter::OFF),
        ("error", LevelFilter::ERROR),
        ("warn", LevelFilter::WARN),
        ("info", LevelFilter::INFO),
        ("debug", LevelFilter::DEBUG),
    ];
    let formats = &[("text", LogFormat::Text), ("json", LogFormat::Json)];
    Ok(LogConfig {
        level: table
            .get("level", choice(levels))?
            .unwrap_or(LevelFilter::INFO),
        format: table
            .get("format", choice(formats))?
            .unwrap_or(LogFormat::Text),
    })
}

fn record(table: &Table) -> Result<RecordConfig> {
    let kinds = &[
        ("all", Kept::All),
        ("refused", Kept::Refused),
        ("off", Kept::Nothing),
    ];
    Ok(RecordConfig {
        kept: table.get("record", choice(kinds))?.unwrap_or(Kept::All),
        keep: table
            .get("keep", duration)?
            .unwrap_or(Duration::from_secs(30 * 86_400)),
        max_size: table.get("max_size", values::size)?.unwrap_or(1 << 30),
        sets_limits: table.value("keep").or(table.value("max_size")).is_some(),
        is_shared: table.get("shared", switch)?.unwrap_or(false),
    })
}

fn admin(root: &Table, overrides: &Overrides) -> Result<AdminConfig> {
    let table = root.section("admin", &["listen", "token_sha256"])?;
    let listen = overridable(
        &overrides.admin_listen,
        &table,
        "listen",
        values::parse_admin_listen,
    )?;
    Ok(AdminConfig {
        listen: listen.unwrap_or(Some((Ipv4Addr::LOCALHOST, 9310).into())),
        secrets: values::secret_hashes(&table)?,
    })
}

fn webhook(root: &Table, overrides: &Overrides) -> Result<Option<Webhook>> {
    let table = root.section("alerts", &["webhook"])?;
    overridable(&overrides.webhook, &table, "webhook", Webhook::parse)
}
