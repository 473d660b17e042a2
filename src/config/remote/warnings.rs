//! Pushed `[[send]]` tables that are applied, and still will not do what they say.

use super::Remote;
use crate::config::send_rules::Send;
use crate::config::{Settings, Source};
use crate::limits::remote::{MAX_HINTED_BYTES, MAX_WARNINGS};
use crate::loss;
use crate::topic::{self, Patterns};

/// `sent_alerts` are those of the vehicle's own that the uplink sends. `pushed_events` are sent with no `[[send]]`.
pub fn about(
    source: &Source,
    tables: &[Send],
    remote: &Remote,
    settings: &Settings,
    sent_alerts: &[String],
    pushed_events: &[String],
) -> Vec<String> {
    let uplink = &settings.uplinks[remote.uplink];
    let of_uplinks = Vec::from_iter(settings.uplinks.iter().flat_map(|uplink| uplink.own_topics()));
    let events = settings.broker.event_topics.iter().chain(&of_uplinks).map(String::as_str).chain([loss::TOPIC]);
    let own = settings.catalogue.topics().map(|it| it.topic).chain(events).filter(|it| remote.allow.covers(it));
    let mut known = Vec::from_iter(own.chain(pushed_events.iter().map(String::as_str)));
    known.sort_unstable();
    let mut urgent: Patterns<()> = uplink.urgent.iter().chain(sent_alerts).collect();

    let patterns = tables.iter().flat_map(|table| table.topics.get_ref().iter().map(move |pattern| (table, pattern)));
    let warnings = patterns.filter_map(|(Send { when, thin, .. }, given)| {
        let (pattern, is_selective) = (given.get_ref(), when.is_some() || thin.is_some());
        let mut matcher = Patterns::of(pattern);
        let matched = Vec::from_iter(known.iter().filter(|topic| matcher.matches(topic)));
        let cause = if matched.is_empty() {
            format!("no topic of this vehicle matches {pattern:?}{}", hint(pattern, known.iter().copied()))
        } else if let Some(topic) = matched.iter().find(|topic| urgent.matches(topic)) {
            format!("this does not apply to {topic}, which is urgent, and is sent as the vehicle's own file says")
        } else {
            let topic = matched.iter().find(|topic| is_selective && pushed_events.iter().any(|it| it == **topic))?;
            format!("`when` and `thin` do not apply to {topic}, since pushed alerts and captures are always sent")
        };
        Some(source.error(given.span(), cause).0)
    });
    warnings.take(MAX_WARNINGS).collect()
}

/// The end of a sentence about a name that is none of these topics. It may be empty.
pub fn hint<'a>(name: &str, topics: impl Iterator<Item = &'a str>) -> String {
    topic::hint(name, topics.filter(|topic| name.len().max(topic.len()) <= MAX_HINTED_BYTES))
}
