//! Finds the name that a wrong one was meant to be.

/// The known name that `wrong` most likely stands for. Only the first 2,000 are looked at.
pub fn nearest<'a>(wrong: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    /// Limits the names that are compared with a misspelt one. Past the limit, the rest are not suggested.
    const MOST: usize = 2000;
    let fold = |name: &str| -> String {
        name.chars().take(64).filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
    };
    let wrong = fold(wrong);
    let scored = known.take(MOST).map(|name| (strsim::jaro_winkler(&wrong, &fold(name)), name));
    scored.filter(|(score, _)| *score > 0.7).max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
}

/// The known key that `wrong` differs from only in its case, or by a slip of the fingers.
pub fn misspelt<'a>(wrong: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let wrong = wrong.to_ascii_lowercase();
    let slips = known.filter_map(|key| {
        let most = if key.len() > 7 { 2 } else { 1 };
        if wrong.len().abs_diff(key.len()) > most {
            return None;
        }
        let distance = strsim::osa_distance(&wrong, &key.to_ascii_lowercase());
        (distance <= most).then_some((distance, key))
    });
    slips.min().map(|(_, key)| key)
}
