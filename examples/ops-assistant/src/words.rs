//! Takes a request apart: the words that say what is wanted, and the values that it gives.

use std::collections::BTreeSet;

const FILLERS: &str = "a about all an and any are at be by can could do for from give have how i in inside is it its me my of on or our please s show some tell that the their there these this to u us we what which who with would you your";
/// Words of one group match each other.
const SYNONYMS: [&str; 6] = [
    "directory folder dir",
    "email mail message",
    "search find look lookup",
    "summary summarize summarise overview",
    "read display print",
    "ticket issue",
];

pub struct Wording {
    /// The words and quotations of the request, in order.
    pub tokens: Vec<Token>,
    /// The stems of the words that are not values.
    pub terms: BTreeSet<String>,
}

pub struct Token {
    pub text: String,
    pub is_quoted: bool,
}

fn stem(word: &str) -> String {
    let word = match (word.strip_suffix("ies"), word.strip_suffix('s')) {
        (Some(start), _) => format!("{start}y"),
        (_, Some(start)) if !start.ends_with(['s', 'u']) => start.to_owned(),
        _ => word.to_owned(),
    };
    let group = SYNONYMS.iter().find(|group| group.split(' ').any(|other| other == word));
    group.and_then(|group| group.split(' ').next()).map_or(word, str::to_owned)
}

/// The stems of the meaningful words of a sentence, or of a name such as `listOpen_tickets`.
pub fn terms(text: &str) -> BTreeSet<String> {
    let mut spaced = String::new();
    for c in text.chars() {
        if c.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(c);
    }
    let spaced = spaced.to_lowercase();
    let words = spaced.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.filter(|word| !FILLERS.split(' ').any(|filler| filler == *word)).map(stem).collect()
}

impl Token {
    pub fn is_address(&self) -> bool {
        !self.text.contains(' ')
            && self.text.split_once('@').is_some_and(|(_, host)| host.contains('.'))
    }

    /// Whether it is a file's name, a path or a URI.
    pub fn is_path(&self) -> bool {
        let has_ending = self.text.rsplit_once('.').is_some_and(|(_, ending)| {
            ending.starts_with(char::is_alphabetic) && !ending.contains(' ')
        });
        !self.is_address() && (has_ending || self.text.contains('/'))
    }

    fn is_value(&self) -> bool {
        self.is_quoted
            || self.is_address()
            || self.is_path()
            || self.text.contains(|c: char| c.is_ascii_digit())
    }
}

impl Wording {
    pub fn new(input: &str) -> Self {
        let (mut tokens, mut rest) = (Vec::<Token>::new(), input.trim());
        while let Some(first) = rest.chars().next() {
            let closing = [('"', '"'), ('\'', '\''), ('“', '”'), ('`', '`')]
                .into_iter()
                .find(|(opening, _)| *opening == first);
            let quotation =
                closing.and_then(|(_, closing)| rest[first.len_utf8()..].split_once(closing));
            // All that follows "saying" is a quotation too.
            let speech = tokens
                .last()
                .filter(|last| last.text == "saying" && !last.is_quoted)
                .map(|_| (rest, ""));
            let (text, after) = quotation
                .or(speech)
                .or(rest.split_once([' ', '\n', '\t', '=']))
                .unwrap_or((rest, ""));
            let is_quoted = quotation.or(speech).is_some();
            let text = if is_quoted {
                text
            } else {
                text.trim_end_matches(['.', ',', ':', ';', '?', '!'])
            };
            if !text.is_empty() {
                tokens.push(Token { text: text.to_owned(), is_quoted });
            }
            rest = after.trim_start();
        }
        let words = tokens
            .iter()
            .take_while(|token| token.text != "saying")
            .filter(|token| !token.is_value());
        Self { terms: words.flat_map(|token| terms(&token.text)).collect(), tokens }
    }

    pub fn mentions(&self, words: &str) -> bool {
        !terms(words).is_disjoint(&self.terms)
    }
}
