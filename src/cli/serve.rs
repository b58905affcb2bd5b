use std::process::ExitCode;

use super::Common;
use crate::app::{self, StopSignals};
use crate::failure::Failure;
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
        let config = config::load(&self.common.overrides().with_listen_flag(self.listen))?;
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
            let bound = app::bind(config, authority)?;
            let (address, quoted) = (bound.address, ca.replace('\'', r"'\''"));
            tracing::info!("listening on {address} with {source}");
            tracing::info!("clients must trust the CA in {ca}");
            tracing::info!(
                "to send a script here: export http_proxy=http://{address} https_proxy=http://{address} \
                 SSL_CERT_FILE='{quoted}' CURL_CA_BUNDLE='{quoted}' REQUESTS_CA_BUNDLE='{quoted}'"
            );
            app::serve_until_signalled(bound, signals).await;
            Ok(ExitCode::SUCCESS)
        })
    }
}
