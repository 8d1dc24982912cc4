//! The names that a source answers for.

use std::fmt;

use mcplane_core::uri_template::UriTemplate;

use super::Kind;

/// The names that a [`Source`](super::Source) answers for.
///
/// A claim is a whole name, or a beginning followed by `*`. For resources it may also be a URI
/// template. Where several claims fit a name, a whole name wins, and then the claim with the most
/// literal text. `build()` refuses two sources with the same claim, and a source that claims the
/// whole name of a mounted function.
///
/// ```
/// use mcplane::source::Claims;
///
/// let claims = Claims::new("wiki").tools(["search", "page_*"]).resources(["wiki://*"]);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Claims {
    pub(crate) name: String,
    pub(crate) patterns: Vec<(Kind, Pattern)>,
    pub(crate) methods: Vec<Pattern>,
    pub(crate) completes: bool,
    /// The scopes of the routes that the source wraps.
    pub(crate) scopes: Vec<String>,
    pub(crate) problems: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) enum Pattern {
    Whole(String),
    Prefix(String),
    Template(String, UriTemplate),
}

impl Claims {
    /// Claims nothing yet. `name` is what errors and logs call the source.
    pub fn new(name: impl Into<String>) -> Self {
        let (patterns, methods, completes, scopes, problems) = Default::default();
        Self { name: name.into(), patterns, methods, completes, scopes, problems }
    }

    /// Claims tools by their names.
    pub fn tools(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.with(Kind::Tool, names)
    }

    /// Claims prompts by their names.
    pub fn prompts(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.with(Kind::Prompt, names)
    }

    /// Claims resources and their templates by their URIs.
    pub fn resources(self, uris: impl IntoIterator<Item: Into<String>>) -> Self {
        self.with(Kind::Resource, uris)
    }

    /// Claims methods and notifications that are not the protocol's own. A route with the same name
    /// comes first, and then the source that was mounted first. Two sources cannot claim one whole name.
    /// A claim that covers `tasks/*` gets the
    /// requests for the tasks that the server does not know.
    pub fn methods(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        let claimed = Self::new("").tools(names);
        self.methods.extend(claimed.patterns.into_iter().map(|(_, pattern)| pattern));
        self.problems.extend(claimed.problems);
        self
    }

    /// Says that the source completes the arguments of its prompts or templates.
    pub fn completions(self) -> Self {
        Self { completes: true, ..self }
    }

    /// Gives up every claim of a kind. A source that wraps a router and renames its tools starts
    /// with `self.0.claims().without(Kind::Tool)`.
    pub fn without(mut self, kind: Kind) -> Self {
        self.patterns.retain(|(claimed, _)| *claimed != kind.claimed_as());
        self
    }

    fn with(mut self, kind: Kind, claims: impl IntoIterator<Item: Into<String>>) -> Self {
        for claim in claims.into_iter().map(Into::into) {
            match Pattern::parse(kind, &claim) {
                Ok(pattern) => self.patterns.push((kind, pattern)),
                Err(problem) => {
                    self.problems.push(format!("its claim `{claim}` is wrong: {problem}"))
                }
            }
        }
        self
    }

    pub(crate) fn has(&self, kind: Kind) -> bool {
        self.patterns.iter().any(|(claimed, _)| *claimed == kind.claimed_as())
    }

    /// Puts `prefix` before the names of tools and prompts.
    pub(crate) fn prefixed(mut self, prefix: &str) -> Self {
        for (_, pattern) in self.patterns.iter_mut().filter(|(kind, _)| kind.has_name()) {
            if let Pattern::Whole(name) | Pattern::Prefix(name) = pattern {
                name.insert_str(0, prefix);
            }
        }
        self
    }
}

impl Pattern {
    fn parse(kind: Kind, claim: &str) -> Result<Self, String> {
        match claim.split_once('*') {
            Some((prefix, "")) => Ok(Self::Prefix(prefix.to_owned())),
            Some(_) => Err("`*` can only stand at the end".into()),
            None if kind == Kind::Resource && claim.contains(['{', '}']) => {
                let template = UriTemplate::parse(claim).map_err(|error| error.to_string())?;
                Ok(Self::Template(claim.to_owned(), template))
            }
            None => Ok(Self::Whole(claim.to_owned())),
        }
    }

    /// How much literal text the pattern has, if `id` fits it.
    pub fn fit(&self, kind: Kind, id: &str) -> Option<usize> {
        match self {
            Self::Whole(whole) => (whole == id).then_some(usize::MAX),
            Self::Prefix(prefix) => id.starts_with(prefix).then_some(prefix.len()),
            Self::Template(text, _) if kind == Kind::Template => (text == id).then_some(usize::MAX),
            Self::Template(_, template) => template.matches(id).map(|_| template.literal_length()),
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Whole(text) | Self::Template(text, _) => f.write_str(text),
            Self::Prefix(prefix) => write!(f, "{prefix}*"),
        }
    }
}
