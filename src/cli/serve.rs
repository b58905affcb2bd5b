use std::process::ExitCode;

use super::Common;
use crate::alerts::Alerts;
use crate::app::{self, EarlyHangup, Server};
use crate::failure::Failure;
use crate::launch::Format;
use crate::rules::proxy_url::ProxyUrl;
use crate::tls::Authority;
use crate::{config, log};

/// Run the proxy until SIGINT or SIGTERM; SIGHUP reloads the config
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  crawlgate serve &\n  curl -x 127.0.0.1:9309 --cacert \"$(crawlgate ca --path)\" https://shop.example/"
)]
pub struct Serve {
    /// The address to listen on
    ///
    /// Default: $CRAWLGATE_LISTEN, else the config's listen, else 127.0.0.1:9309. Port 0 picks a
    /// free one.
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,

    /// The address of the dashboard, metrics and API, or off
    ///
    /// Default: $CRAWLGATE_ADMIN_LISTEN, else the config's, else 127.0.0.1:9310.
    #[arg(long, value_name = "ADDR")]
    admin_listen: Option<String>,

    #[command(flatten)]
    common: Common,
}

impl Serve {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let hangup = EarlyHangup::catch();
        let overrides = self
            .common
            .overrides()
            .with_listen_flags(self.listen, self.admin_listen);
        let config = config::load(&overrides)?;
        let authority = Authority::open(&config.ca_dir()?)?;
        log::init(config.log);
        app::warn_about(&config);
        let store = app::open_store(&config)?;
        let source = config
            .file
            .as_ref()
            .map_or("the default settings".into(), |file| {
                file.display().to_string()
            });
        let (ca, recorder) = (
            authority.path().display().to_string(),
            app::start_recorder(&config, None)?,
        );
        let alerts = Alerts::start(&config, store.clone(), Some(recorder.clone()));
        app::block_on(async {
            let server = Server::start(
                overrides,
                config,
                authority,
                store.clone(),
                recorder.clone(),
                alerts.clone(),
            )?;
            announce(&server, &source, &ca);
            server.run(hangup).await;
            Ok(())
        })?;
        if let Err(complaint) = recorder.close() {
            tracing::error!("{complaint}");
        }
        alerts.close();
        store.iter().for_each(|store| store.close());
        log::flush();
        Ok(ExitCode::SUCCESS)
    }
}

fn announce(server: &Server, source: &str, ca: &str) {
    let (url, quoted) = (ProxyUrl::local(server.address), Format::Sh.quote(ca));
    tracing::info!("listening on {} with {source}", server.address);
    if let Some(address) = server.admin_address {
        tracing::info!("the dashboard is at {}/", ProxyUrl::local(address));
    }
    tracing::info!("clients must trust the CA in {ca}");
    tracing::info!(
        "for curl and Python: export http_proxy={url} https_proxy={url} \
         SSL_CERT_FILE={quoted} CURL_CA_BUNDLE={quoted} REQUESTS_CA_BUNDLE={quoted}"
    );
    tracing::info!("for any client: eval \"$(crawlgate env)\", with this command's flags");
}
