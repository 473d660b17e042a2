//! The `[[queue]]` and `[broker]` tables.

use std::num::NonZeroU32;
use std::time::Duration;

use amq_protocol::types::AMQPValue;
use bytesize::ByteSize;
use serde::Deserialize;
use toml::Spanned;

use super::{Config, Error, Source};
use crate::broker::{ConfiguredBinding, ConfiguredQueue};
use crate::clock::duration;
use crate::limits::broker::{
    DEFAULT_MEMORY_BYTES, DEFAULT_QUEUE_SAMPLES, MAX_CONFIGURED_QUEUES, MAX_SAMPLES_IN_MEMORY, MAX_TTL_MS,
};
use crate::message::properties::table;
use crate::signals::Catalogue;
use crate::signals::watch::Thinning;
use crate::topic::{self, Patterns};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Queue {
    name: Spanned<String>,
    topics: Spanned<Vec<Spanned<String>>>,
    #[serde(default)]
    durable: bool,
    thin: Option<Spanned<Thinning>>,
    max_length: Option<NonZeroU32>,
    #[serde(default, deserialize_with = "duration::deserialize_option")]
    ttl: Option<Duration>,
    quota: Option<Spanned<ByteSize>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BrokerLimits {
    memory: Option<Spanned<ByteSize>>,
    queue_samples: Option<Spanned<u64>>,
}

impl BrokerLimits {
    pub fn memory_bytes(&self, source: &Source) -> Result<u64, Error> {
        Ok(source
            .within(&self.memory, ByteSize::mib(1)..=ByteSize::tib(1))?
            .map_or(DEFAULT_MEMORY_BYTES, |size| size.0))
    }

    pub fn queue_samples(&self, source: &Source) -> Result<u64, Error> {
        Ok(source.within(&self.queue_samples, 1..=MAX_SAMPLES_IN_MEMORY)?.unwrap_or(DEFAULT_QUEUE_SAMPLES))
    }
}

pub fn queues(config: &Config, catalogue: &Catalogue) -> Result<Vec<ConfiguredQueue>, Error> {
    let source = &config.source;
    let mut queues: Vec<ConfiguredQueue> = Vec::new();
    for queue in config.queue.iter().map(Spanned::get_ref) {
        let name = source.check_name(&queue.name, "a queue")?.to_owned();
        let fault = |cause: &str| Err(source.error(queue.name.span(), cause));
        if name.starts_with("amq.") || name.starts_with("uplink.") {
            return fault("names that start with `amq.` or `uplink.` are reserved");
        }
        if queues.len() >= MAX_CONFIGURED_QUEUES {
            return fault(&format!("a configuration may have at most {MAX_CONFIGURED_QUEUES} queues"));
        }
        if queues.iter().any(|other| other.name == name) {
            return fault("there is already a queue of this name");
        }
        if queue.quota.is_some() && !queue.durable {
            return fault("only a queue with `durable = true` takes disk, and so a `quota`");
        }
        let ttl_ms = queue.ttl.map(|ttl| ttl.as_millis().min(MAX_TTL_MS.into()) as i64);
        let limits = [("x-max-length", queue.max_length.map(|most| most.get().into())), ("x-message-ttl", ttl_ms)];
        queues.push(ConfiguredQueue {
            name,
            durable: queue.durable,
            private: false,
            arguments: table(
                limits.into_iter().filter_map(|(name, limit)| Some((name, AMQPValue::LongLongInt(limit?)))),
            ),
            quota_bytes: super::storage::queue_quota(source, &queue.quota)?,
            bindings: bindings(source, &queue.topics, &queue.thin, catalogue)?,
        });
    }
    Ok(queues)
}

pub fn bindings(
    source: &Source,
    topics: &Spanned<Vec<Spanned<String>>>,
    thin: &Option<Spanned<Thinning>>,
    catalogue: &Catalogue,
) -> Result<Vec<ConfiguredBinding>, Error> {
    if topics.get_ref().is_empty() {
        return Err(source.error(topics.span(), "list at least one pattern, such as \"car.tyre.#\""));
    }
    thin.iter().try_for_each(|thin| thin.get_ref().validate().map_err(|cause| source.error(thin.span(), cause)))?;
    let thinning = thin.as_ref().map(|thin| thin.get_ref().clone()).unwrap_or_default();
    let bind = |pattern: &Spanned<String>| {
        let text = pattern.get_ref();
        topic::check_pattern(text).map_err(|cause| source.error(pattern.span(), cause))?;
        // A pattern that matches no signal is not an error, since local programs may publish on it. But if it starts
        // like the signals' topics, it is probably a typo.
        if catalogue.topics().any(|known| first_word(known.topic) == first_word(text))
            && let Some(warning) = no_match_warning(text, catalogue)
        {
            tracing::warn!("{}", source.error(pattern.span(), warning));
        }
        Ok(ConfiguredBinding { pattern: pattern.get_ref().clone(), thinning: thinning.clone() })
    };
    topics.get_ref().iter().map(bind).collect()
}

fn first_word(topic: &str) -> Option<&str> {
    topic.split(['.', '/']).next()
}

/// A warning for a pattern that matches no signal's topic, with the nearest topic if there is one.
pub fn no_match_warning(pattern: &str, catalogue: &Catalogue) -> Option<String> {
    let mut patterns: Patterns<()> = [pattern].into_iter().collect();
    if catalogue.topics().any(|known| patterns.matches(known.topic)) {
        return None;
    }
    let hint = topic::hint(pattern, catalogue.topics().map(|known| known.topic));
    Some(format!("no signal's topic matches {pattern:?}{hint}"))
}
