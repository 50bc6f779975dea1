//! Finds stop strings in text that arrives in pieces.

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Scan<'a> {
    /// The text ends at `at`.
    Stopped { at: usize, by: &'a str },
    /// This many bytes can be sent. The rest may yet turn out to begin a stop string.
    Clear(usize),
}

/// The stop string that ends first wins, so the result does not depend on how the text was cut.
pub(crate) fn scan<'a>(unsent: &str, stops: &'a [String]) -> Scan<'a> {
    let found = stops.iter().filter_map(|stop| Some((unsent.find(stop)?, stop.as_str())));
    if let Some((at, by)) = found.min_by_key(|&(at, stop)| (at + stop.len(), at)) {
        return Scan::Stopped { at, by };
    }
    let may_begin = |&at: &usize| stops.iter().any(|stop| stop.starts_with(&unsent[at..]));
    Scan::Clear(unsent.char_indices().map(|(at, _)| at).find(may_begin).unwrap_or(unsent.len()))
}
