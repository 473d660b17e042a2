//! Topics and the patterns that match them, by the rules of a RabbitMQ topic exchange.

use foldhash::HashMap;
use slab::Slab;

/// On these a vehicle tells the fleet how it is.
pub const PRESENCE: &str = "gateway.presence";
pub const LAST_STATE: &str = "gateway.last_state";
/// Packed batches travel on this, after the vehicle's name.
pub const PACKED: &str = "packed";

/// The words of a topic or pattern. The empty topic has none, but `a..b` has an empty one.
pub fn words(topic: &str) -> impl Iterator<Item = &str> {
    let mut rest = (!topic.is_empty()).then_some(topic);
    std::iter::from_fn(move || {
        let text = rest?;
        // Words are short: a plain scan beats the set-up of `str::split`.
        let dot = text.bytes().position(|byte| byte == b'.');
        rest = dot.map(|at| &text[at + 1..]);
        Some(&text[..dot.unwrap_or(text.len())])
    })
}

/// Checks the `name` of an alert or a capture, which becomes the end of its topic.
pub fn check_rule_name(name: &str) -> Result<(), String> {
    // An AMQP routing key has 255 bytes, and the uplink puts the vehicle's name in front.
    const MAX_BYTES: usize = 100;
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    if name.split('.').all(is_word) && name.len() <= MAX_BYTES {
        return Ok(());
    }
    Err(format!(
        "`name` becomes part of a topic: use words of letters, digits, `_` and `-`, \
         joined by dots, up to {MAX_BYTES} bytes in all"
    ))
}

/// Patterns, each with its values. `*` stands for one word and `#` for zero or more.
///
/// The patterns form a trie, and a topic is matched against all of them at once, a word at a time. A node is visited at
/// most once for each word, so matching costs at most words × nodes, whatever the patterns are.
#[derive(Clone, Debug)]
pub struct Patterns<T> {
    nodes: Slab<Node<T>>,
    /// Rises with every word that is matched. A node that is reached is stamped with it, so no flags need clearing.
    step: u64,
    reached: Vec<usize>,
    reached_next: Vec<usize>,
}

#[derive(Clone, Debug)]
struct Node<T> {
    literal: HashMap<Box<str>, usize>,
    star: Option<usize>,
    hash: Option<usize>,
    is_hash: bool,
    reached_at_step: u64,
    /// Sorted.
    values: Vec<T>,
}

const ROOT: usize = 0;

impl<T> Node<T> {
    fn new(is_hash: bool) -> Self {
        let (literal, values) = Default::default();
        Node { literal, star: None, hash: None, is_hash, reached_at_step: 0, values }
    }

    fn child(&self, word: &str) -> Option<usize> {
        match word {
            "*" => self.star,
            "#" => self.hash,
            _ => self.literal.get(word).copied(),
        }
    }

    fn set_child(&mut self, word: &str, child: Option<usize>) {
        match (word, child) {
            ("*", _) => self.star = child,
            ("#", _) => self.hash = child,
            (_, Some(child)) => drop(self.literal.insert(word.into(), child)),
            (_, None) => drop(self.literal.remove(word)),
        }
    }

    fn is_leaf(&self) -> bool {
        self.literal.is_empty() && self.star.is_none() && self.hash.is_none()
    }

    fn is_unused(&self) -> bool {
        self.values.is_empty() && self.is_leaf()
    }
}

impl<T> Default for Patterns<T> {
    fn default() -> Self {
        let mut nodes = Slab::new();
        nodes.insert(Node::new(false));
        Patterns { nodes, step: 0, reached: Vec::new(), reached_next: Vec::new() }
    }
}

impl<T: Ord> Patterns<T> {
    pub fn insert(&mut self, pattern: &str, value: T) {
        let mut at = ROOT;
        for word in words(pattern) {
            at = self.nodes[at].child(word).unwrap_or_else(|| {
                let child = self.nodes.insert(Node::new(word == "#"));
                self.nodes[at].set_child(word, Some(child));
                child
            });
        }
        let values = &mut self.nodes[at].values;
        if let Err(place) = values.binary_search(&value) {
            values.insert(place, value);
        }
    }

    pub fn remove(&mut self, pattern: &str, value: &T) {
        let (mut at, mut path) = (ROOT, Vec::new());
        for word in words(pattern) {
            path.push((at, word));
            let Some(child) = self.nodes[at].child(word) else { return };
            at = child;
        }
        let values = &mut self.nodes[at].values;
        if let Ok(place) = values.binary_search(value) {
            values.remove(place);
        }
        while let Some((parent, word)) = path.pop().filter(|_| self.nodes[at].is_unused()) {
            self.nodes.remove(at);
            self.nodes[parent].set_child(word, None);
            at = parent;
        }
    }

    /// Calls `found` once for each value of each pattern that matches.
    pub fn find(&mut self, topic: &str, mut found: impl FnMut(&T)) {
        self.step += 1;
        self.reached_next.clear();
        self.reach(Some(ROOT));
        let mut words = words(topic);
        while !self.is_settled()
            && let Some(word) = words.next()
        {
            std::mem::swap(&mut self.reached, &mut self.reached_next);
            self.step += 1;
            self.reached_next.clear();
            for index in 0..self.reached.len() {
                let at = self.reached[index];
                let node = &self.nodes[at];
                for next in [node.literal.get(word).copied(), node.star, node.is_hash.then_some(at)] {
                    self.reach(next);
                }
            }
        }
        for &at in &self.reached_next {
            self.nodes[at].values.iter().for_each(&mut found);
        }
    }

    /// No further word can change the result: all that is left of the walk is a pattern's final `#`, or nothing.
    fn is_settled(&self) -> bool {
        self.reached_next.iter().all(|&at| self.nodes[at].is_hash && self.nodes[at].is_leaf())
    }

    /// Whether any pattern matches.
    pub fn matches(&mut self, topic: &str) -> bool {
        let mut any = false;
        self.find(topic, |_| any = true);
        any
    }

    /// Marks a node as reached, and the `#` nodes that follow it too, since `#` also matches zero words.
    #[inline]
    fn reach(&mut self, mut next: Option<usize>) {
        while let Some(at) = next {
            let node = &mut self.nodes[at];
            if std::mem::replace(&mut node.reached_at_step, self.step) == self.step {
                return;
            }
            self.reached_next.push(at);
            next = node.hash;
        }
    }
}

impl Patterns<()> {
    pub fn of(pattern: &str) -> Patterns<()> {
        [pattern].into_iter().collect()
    }
}

impl<S: AsRef<str>> FromIterator<S> for Patterns<()> {
    fn from_iter<I: IntoIterator<Item = S>>(patterns: I) -> Self {
        let mut set = Patterns::default();
        patterns.into_iter().for_each(|pattern| set.insert(pattern.as_ref(), ()));
        set
    }
}

/// Refuses a pattern that a person typed and cannot have meant, though AMQP would take it and match nothing.
pub fn check_pattern(pattern: &str) -> Result<(), String> {
    if pattern.is_empty() || pattern.len() > 255 || pattern.contains(char::is_control) {
        return Err("a pattern takes 1 to 255 bytes, and no control characters".into());
    }
    if pattern != "#" && !pattern.contains('.') && pattern.split('/').any(|level| level == "+" || level == "#") {
        return Err(format!("that is MQTT's spelling; here it is {:?}", pattern.replace('/', ".").replace('+', "*")));
    }
    match words(pattern).find(|word| word.len() > 1 && word.contains(['*', '#'])) {
        Some(word) => Err(format!("in {word:?}, a wildcard must be a whole word between dots, as in \"car.tyre.#\"")),
        None => Ok(()),
    }
}

/// The candidate that `name` is a misspelling of: one edit away, or two in a long name. Letter case and the
/// separators between words do not count. Unlike [`nearest`], this is sure enough to ask "did you mean".
pub fn misspelt<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let letters = |name: &str| name.to_lowercase().replace(['_', '-', ' '], "");
    let name = letters(name);
    let most_edits = if name.len() < 8 { 1 } else { 2 };
    candidates
        .into_iter()
        .map(|candidate| (strsim::damerau_levenshtein(&name, &letters(candidate)), candidate))
        .filter(|(edits, _)| *edits <= most_edits)
        .min()
        .map(|(_, candidate)| candidate)
}

/// The candidate that is most like `name`, if any is at all like it.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::normalized_damerau_levenshtein(&name, &candidate.to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness >= 0.4)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// The end of a message about a pattern that matches none of these topics. It may be empty.
pub fn hint<'a>(pattern: &str, topics: impl Iterator<Item = &'a str>) -> String {
    let candidates = Vec::from_iter(topics.map(|topic| with_wildcards_of(pattern, topic)));
    let nearest = nearest(pattern, candidates.iter().map(String::as_str));
    nearest.map(|it| format!("; the nearest is {it}")).unwrap_or_default()
}

/// For the pattern `car.tire.*`, it turns `car.tyre.front_left` into `car.tyre.*`.
fn with_wildcards_of(pattern: &str, topic: &str) -> String {
    let (mut given, mut words) = (pattern.split('.').peekable(), Vec::new());
    for word in topic.split('.') {
        match (given.next(), given.peek()) {
            (Some("#"), None) => {
                words.push("#");
                break;
            }
            (Some("*"), _) => words.push("*"),
            _ => words.push(word),
        }
    }
    words.join(".")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_hint_keeps_the_wildcards_that_were_typed() {
        let hint = |pattern| hint(pattern, ["car.trip.page", "car.tyre.front_left"].into_iter());
        assert_eq!(hint("car.tire.*"), "; the nearest is car.tyre.*");
        assert_eq!(hint("cra.#"), "; the nearest is car.#");
        assert_eq!(hint("#.fornt_left"), "; the nearest is car.tyre.front_left");
        assert_eq!(hint("weather"), "");
    }

    fn model(pattern: &[&str], topic: &[&str]) -> bool {
        match (pattern, topic) {
            ([], _) => topic.is_empty(),
            (["#", rest @ ..], _) => (0..=topic.len()).any(|skipped| model(rest, &topic[skipped..])),
            ([first, rest @ ..], [word, others @ ..]) => (*first == "*" || first == word) && model(rest, others),
            (_, []) => false,
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn agrees_with_a_recursive_matcher(
            patterns in prop::collection::vec(("([ab*#]?(\\.[ab*#]?){0,4})", any::<bool>()), 0..12),
            topic in "[ab*]?(\\.[ab#]?){0,4}",
        ) {
            let mut set = Patterns::default();
            patterns.iter().enumerate().for_each(|(n, (pattern, _))| set.insert(pattern, n));
            patterns.iter().enumerate().filter(|(_, (_, kept))| !kept).for_each(|(n, (p, _))| set.remove(p, &n));
            let mut found = Vec::new();
            set.find(&topic, |n| found.push(*n));
            found.sort();
            let split = |text| words(text).collect::<Vec<_>>();
            let expected: Vec<_> =
                (0..patterns.len()).filter(|&n| patterns[n].1 && model(&split(&patterns[n].0), &split(&topic))).collect();
            prop_assert_eq!(found, expected);

            patterns.iter().enumerate().for_each(|(n, (pattern, _))| set.remove(pattern, &n));
            prop_assert_eq!(set.nodes.len(), 1);
        }
    }

    #[test]
    fn many_hashes_take_no_exponential_time() {
        let mut set: Patterns<()> = [format!("{}x", "#.".repeat(120))].into_iter().collect();
        assert!(!set.matches(&"a.".repeat(120)));
        assert!(set.matches(&format!("{}x", "a.".repeat(120))));
    }

    #[test]
    fn suggests_only_what_is_close() {
        assert_eq!(nearest("car.tire.front_left", ["car.speed", "car.tyre.front_left"]), Some("car.tyre.front_left"));
        assert_eq!(nearest("zzz", ["car.speed"]), None);
    }
}
