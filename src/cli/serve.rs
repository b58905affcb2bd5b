use std::process::ExitCode;
use std::sync::Arc;

use super::Common;
use crate::app::{self, StopSignals};
use crate::failure::Failure;
use crate::launch::Format;
use crate::proxy::Proxy;
use crate::tls::Authority;
use crate::{config, log};

/// Run the proxy until SIGINT or SIGTERM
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

    #[command(flatten)]
    common: Common,
}

impl Serve {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let mut config = config::load(&self.common.overrides().with_listen_flag(self.listen))?;
        let authority = Authority::open(&config.ca_dir()?)?;
        log::init(config.log);
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let source = config
            .file
            .as_ref()
            .map_or("the default settings".into(), |file| file.display().to_string());
        let ca = authority.path().display().to_string();
        app::block_on(async {
            let signals = StopSignals::new()
                .map_err(|error| Failure::other(format!("cannot catch signals: {error}")))?;
            let listener = app::listen(&mut config)?;
            let (address, quoted) = (config.listen, Format::Sh.quote(&ca));
            tracing::info!("listening on {address} with {source}");
            tracing::info!("clients must trust the CA in {ca}");
            tracing::info!(
                "for curl and Python: export http_proxy=http://{address} https_proxy=http://{address} \
                 SSL_CERT_FILE={quoted} CURL_CA_BUNDLE={quoted} REQUESTS_CA_BUNDLE={quoted}"
            );
            tracing::info!("for any client: eval \"$(crawlgate env)\", with this command's flags");
            let proxy = Proxy::new(config, authority, vec![Arc::new(log::DecisionLog)], None);
            app::serve_until_signalled(proxy, listener, signals).await;
            Ok(ExitCode::SUCCESS)
        })
    }
}
