//! The part of RFC 6570 that can be matched without guessing: `{x}`, `{+path}` and `{?a,b}`.

use percent_encoding::percent_decode_str;

/// A parsed URI template.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UriTemplate {
    path: Vec<Part>,
    query: Vec<String>,
}

/// A piece of a template, before its query.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// Text that must stand as it is.
    Literal(String),
    /// `{x}`: one or more characters other than `/`, `?` and `#`.
    Simple(String),
    /// `{+x}`: one or more characters of any kind.
    Reserved(String),
}

/// Why a template is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TemplateError(String);

impl UriTemplate {
    /// Parses a template.
    pub fn parse(text: &str) -> Result<Self, TemplateError> {
        let refuse = |message: String| Err(TemplateError(message));
        let mut template = Self { path: Vec::new(), query: Vec::new() };
        let mut rest = text;
        while !rest.is_empty() {
            if !template.query.is_empty() {
                return refuse("`{?…}` must come last".into());
            }
            let Some(inside) = rest.strip_prefix('{') else {
                let (literal, next) = rest.split_at(rest.find('{').unwrap_or(rest.len()));
                if literal.contains('}') {
                    return refuse("a `}` has no `{`".into());
                }
                template.path.push(Part::Literal(literal.to_owned()));
                rest = next;
                continue;
            };
            let Some((expression, next)) = inside.split_once('}') else {
                return refuse("a `{` has no `}`".into());
            };
            rest = next;
            if let Some(names) = expression.strip_prefix('?') {
                template.query = names.split(',').map(str::to_owned).collect();
            } else if matches!(template.path.last(), Some(Part::Simple(_) | Part::Reserved(_))) {
                return refuse(format!("put some text before `{{{expression}}}`"));
            } else if let Some(name) = expression.strip_prefix('+') {
                template.path.push(Part::Reserved(name.to_owned()));
            } else {
                template.path.push(Part::Simple(expression.to_owned()));
            }
        }
        let names: Vec<_> = template.variables().collect();
        for (index, name) in names.iter().enumerate() {
            if name.is_empty() || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_') {
                return refuse(format!(
                    "`{name}` is not a variable; write `{{x}}`, `{{+path}}` or `{{?a,b}}`"
                ));
            }
            if names[..index].contains(name) {
                return refuse(format!("the variable `{name}` stands twice"));
            }
        }
        Ok(template)
    }

    /// The pieces before the query.
    pub fn parts(&self) -> &[Part] {
        &self.path
    }

    /// The names of the variables, in order.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        let path = self.path.iter().filter_map(Part::variable);
        path.chain(self.query.iter().map(String::as_str))
    }

    /// How much of it is literal text. Of two templates that fit a URI, the one with more wins.
    pub fn literal_length(&self) -> usize {
        let length = |part: &Part| if let Part::Literal(text) = part { text.len() } else { 0 };
        self.path.iter().map(length).sum()
    }

    /// The variables of `uri`, each percent-decoded once, if it is an instance of the template.
    pub fn matches(&self, uri: &str) -> Option<Vec<(&str, String)>> {
        let decoded = |(name, value)| Some((name, decode(value)?));
        self.raw_values(uri)?.into_iter().map(decoded).collect()
    }

    /// The instance `uri` again, with its query in the template's order. A variable keeps its
    /// spelling unless `respelt` gives another.
    pub fn respell(&self, uri: &str, respelt: impl Fn(&str) -> Option<String>) -> Option<String> {
        let values = self.raw_values(uri)?;
        let value = |name: &str| {
            let (_, raw) = values.iter().find(|(given, _)| *given == name)?;
            Some(respelt(name).unwrap_or_else(|| (*raw).to_owned()))
        };
        let text = |part: &Part| match part {
            Part::Literal(text) => Some(text.clone()),
            Part::Simple(name) | Part::Reserved(name) => value(name),
        };
        let path: String = self.path.iter().map(text).collect::<Option<_>>()?;
        let pairs = self.query.iter().filter_map(|name| Some(format!("{name}={}", value(name)?)));
        let query = pairs.collect::<Vec<_>>().join("&");
        Some(if query.is_empty() { path } else { format!("{path}?{query}") })
    }

    fn raw_values<'u>(&self, uri: &'u str) -> Option<Vec<(&str, &'u str)>> {
        let (path, query) = match uri.split_once('?') {
            Some(halves) if !self.query.is_empty() => halves,
            _ => (uri, ""),
        };
        let mut values = self.match_path(path)?;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let name = self.query.iter().find(|known| *known == name)?;
            if values.iter().any(|(seen, _)| seen == name) {
                return None;
            }
            values.push((name, value));
        }
        Some(values)
    }

    /// Matches in time proportional to parts × length, giving each variable as much as it can take.
    fn match_path<'u>(&self, path: &'u str) -> Option<Vec<(&str, &'u str)>> {
        let bytes = path.as_bytes();
        let width = bytes.len() + 1;
        // `fits[part * width + at]`: the parts from `part` on match the bytes from `at` on.
        let mut fits = vec![false; (self.path.len() + 1) * width];
        fits[self.path.len() * width + bytes.len()] = true;
        for (index, part) in self.path.iter().enumerate().rev() {
            let (row, next) = fits[index * width..].split_at_mut(width);
            for at in (0..bytes.len()).rev() {
                row[at] = match part {
                    Part::Literal(text) => {
                        next[..width].get(at + text.len()) == Some(&true)
                            && bytes[at..].starts_with(text.as_bytes())
                    }
                    _ => part.takes(bytes[at]) && (next[at + 1] || row[at + 1]),
                };
            }
        }
        if !fits[0] {
            return None;
        }
        let (mut values, mut at) = (Vec::new(), 0);
        for (index, part) in self.path.iter().enumerate() {
            match part {
                Part::Literal(text) => at += text.len(),
                Part::Simple(name) | Part::Reserved(name) => {
                    let most = bytes[at..].iter().take_while(|byte| part.takes(**byte)).count();
                    let end = (at + 1..=at + most).rfind(|end| fits[(index + 1) * width + end])?;
                    values.push((name.as_str(), path.get(at..end)?));
                    at = end;
                }
            }
        }
        Some(values)
    }
}

impl Part {
    fn variable(&self) -> Option<&str> {
        match self {
            Self::Literal(_) => None,
            Self::Simple(name) | Self::Reserved(name) => Some(name),
        }
    }

    fn takes(&self, byte: u8) -> bool {
        matches!(self, Self::Reserved(_)) || !matches!(byte, b'/' | b'?' | b'#')
    }
}

/// `text` with each percent-escape decoded once, if that gives UTF-8.
pub fn decode(text: &str) -> Option<String> {
    percent_decode_str(text).decode_utf8().ok().map(Into::into)
}

/// `uri` as RFC 3986 normalises its escapes: a letter, a digit and `-._~` stand as they are, and
/// every other escape is in upper case.
pub fn normalise(uri: &str) -> String {
    let mut pieces = uri.split('%');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let digits =
            piece.get(..2).filter(|digits| digits.bytes().all(|it| it.is_ascii_hexdigit()));
        match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => {
                plain.push(byte.into())
            }
            Some(byte) => plain += &format!("%{byte:02X}"),
            None => plain.push('%'),
        }
        plain += &piece[digits.map_or(0, str::len)..];
    }
    plain
}
