//! Checking an uplink's patterns, and finding those that are likely slips.

use toml::Spanned;

use super::{Config, Error};
use crate::capture;
use crate::signals::Catalogue;
use crate::topic::{self, Patterns};

/// What the gateway publishes on, beside signals and alerts.
const GATEWAY_TOPICS: [&str; 4] = ["capture.fetch", "gateway.loss", "gateway.bus.*", "gateway.uplink.*"];
/// These are right whether or not any alert is configured yet.
const ALL_ALERTS: [&str; 2] = ["alert.#", "alert.*"];

/// A pattern that matches nothing gets only a warning, since a local program may publish on it.
pub fn patterns(config: &Config, given: &[Spanned<String>], catalogue: &Catalogue) -> Result<Vec<String>, Error> {
    let alerts = config.alert.iter().map(|rule| rule.get_ref().routing_key());
    let captures = config.capture.iter().map(|table| capture::topic(table.name.get_ref()));
    let alerts: Vec<_> = alerts.chain(captures).collect();
    let events =
        || alerts.iter().map(String::as_str).chain(GATEWAY_TOPICS).chain(catalogue.event_topics().iter().copied());
    let signals = || catalogue.topics().map(|known| known.topic);
    let check = |given: &Spanned<String>| {
        let pattern = given.get_ref();
        topic::check_pattern(pattern).map_err(|cause| config.source.error(given.span(), cause))?;
        let mut matcher = Patterns::of(pattern);
        if !ALL_ALERTS.contains(&pattern.as_str())
            && !events().any(|event| overlap(pattern, event))
            && !signals().any(|topic| matcher.matches(topic))
        {
            let hint = topic::hint(pattern, events().chain(signals()));
            let cause = format!(
                "no signal's topic matches {pattern:?}, and no alert's{hint}. That is fine if a local program publishes on it"
            );
            tracing::warn!("{}", config.source.error(given.span(), cause));
        }
        Ok(pattern.clone())
    };
    given.iter().map(check).collect()
}

/// Whether some topic matches both patterns.
fn overlap(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|pattern| topic::words(pattern).collect::<Vec<_>>());
    // By how many words of each are used up. A `#` either ends, or takes the other's word.
    let mut reached = vec![vec![false; other.len() + 2]; one.len() + 2];
    reached[0][0] = true;
    for i in 0..=one.len() {
        for j in 0..=other.len() {
            match (one.get(i).copied(), other.get(j).copied()) {
                _ if !reached[i][j] => {}
                (Some("#"), _) | (_, Some("#")) => (reached[i + 1][j], reached[i][j + 1]) = (true, true),
                (Some(a), Some(b)) if a == b || a == "*" || b == "*" => reached[i + 1][j + 1] = true,
                _ => {}
            }
        }
    }
    reached[one.len()][other.len()]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PATTERN: &str = "[ab*#](\\.[ab*#]){0,2}";

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn patterns_overlap_when_a_topic_matches_both(one in PATTERN, other in PATTERN) {
            let spell = |words, bits: u32| (0..words).map(|at| ["a", "b"][(bits >> at & 1) as usize]).collect::<Vec<_>>();
            let mut topics = (1..=6).flat_map(|words| (0..1 << words).map(move |bits| spell(words, bits).join(".")));
            let [mut first, mut second] = [&one, &other].map(|pattern| Patterns::from_iter([pattern]));
            prop_assert_eq!(overlap(&one, &other), topics.any(|topic| first.matches(&topic) && second.matches(&topic)));
        }
    }
}
