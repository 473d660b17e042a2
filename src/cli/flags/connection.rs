//! The flags that say how to be let in at a broker, which `sub` and `unpack` share.

use std::path::PathBuf;

use toml::Spanned;

use crate::client::{Endpoint, TopicTemplate};
use crate::config::{self, Connection, Source};

#[derive(clap::Args)]
pub struct ConnectionFlags {
    /// A file that holds the password of the URL's user
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Trust these authorities, in PEM, in place of the system's
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// A client certificate, in PEM
    #[arg(long, value_name = "FILE", requires = "key")]
    certificate: Option<PathBuf>,
    /// The client certificate's key, in PEM
    #[arg(long, value_name = "FILE", requires = "certificate")]
    key: Option<PathBuf>,
    /// The protocol name to offer in TLS, such as x-amzn-mqtt-ca for AWS IoT on port 443
    #[arg(long, value_name = "NAME")]
    alpn: Option<String>,
}

/// A flag's value, for checks that are written for the configuration file.
pub fn unplaced<T>(value: T) -> Spanned<T> {
    Spanned::new(0..0, value)
}

impl ConnectionFlags {
    pub fn endpoint(self, url: String, exchange: Option<String>) -> Result<Endpoint, config::Error> {
        let connection = Connection {
            url: unplaced(url),
            exchange: exchange.map(unplaced),
            password_file: self.password_file.map(unplaced),
            ca: self.ca.map(unplaced),
            certificate: self.certificate.map(unplaced),
            key: self.key.map(unplaced),
            alpn: self.alpn.map(unplaced),
        };
        connection.endpoint(&Source::default())
    }
}

/// The value of `--topic-template`, for a command that must tell the vehicle and the topic from a key.
pub fn reversible_template(text: Option<String>, endpoint: &Endpoint) -> anyhow::Result<TopicTemplate> {
    let template = text.map(|text| TopicTemplate::parse(&text, endpoint.is_mqtt())).transpose();
    let template = template.map_err(|cause| anyhow::anyhow!("--topic-template: {cause}"))?.unwrap_or_default();
    anyhow::ensure!(template.is_reversible(), "--topic-template needs {{vehicle}} and {{topic}}, each as a whole word");
    Ok(template)
}

/// Refuses a pattern that the broker's protocol cannot subscribe to.
pub fn check_patterns(patterns: &[String], endpoint: &Endpoint) -> anyhow::Result<()> {
    patterns.iter().try_for_each(|pattern| crate::topic::check_pattern(pattern)).map_err(anyhow::Error::msg)?;
    let hash_is_last = patterns.iter().all(|pattern| !pattern.contains("#."));
    anyhow::ensure!(hash_is_last || !endpoint.is_mqtt(), "over MQTT, only the last word of a pattern can be #");
    Ok(())
}
