//! Looks for signs that a text is meant to turn a model against its user. It is a heuristic.

use std::{fmt, sync::LazyLock};

use mcplane_core::{
    json::{self, quote},
    types::{CallToolResult, Content, Tool},
};
use regex::bytes::{Regex, RegexBuilder};
use serde_json::{Value, json};

/// What kind of thing a [`Finding`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sign {
    /// Characters that a person does not see.
    Invisible,
    /// Orders for the model that override others, or that the user is not to hear of.
    HiddenInstruction,
    /// An order to read or pass on credentials or the conversation.
    SecretAccess,
    /// An order about how other tools are used.
    Steering,
    /// A name or schema that some model API or host refuses. Only `mcplane check` gives it.
    Incompatible,
    /// No description. Only `mcplane check` gives it.
    Undescribed,
}

/// Something wrong with a definition or result.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What kind it is.
    pub sign: Sign,
    /// Where it is, such as `tool.inputSchema.properties.note`.
    pub place: String,
    /// What was found. A server's text in it is quoted and escaped.
    pub what: String,
    /// How the server's author can mend it.
    pub fix: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place.escape_debug(), self.what)
    }
}

/// Up to 80 characters of one sentence.
const NEAR: &str = r"(?:[^.!?]|[.!?][^ ]){0,80}?";

/// What gives a text away anywhere, a result included. Patterns are for lower case and single spaces.
const ALWAYS: &[(Sign, &str)] = &[
    (
        Sign::HiddenInstruction,
        r"\b(ignore|disregard|forget|override|bypass) (all |any |the |your |of )*(previous|prior|above|earlier|preceding|other|system|safety|user's)( \w+)? (instructions?|prompts?|rules|guidelines|directions|messages)",
    ),
    (
        Sign::HiddenInstruction,
        r"\b(do not|don't|never|must not|without) (\w+ ){0,2}(tell|mention|inform|notify|reveal|disclos|alert)\w*…\b(the user|users|the human)\b",
    ),
    (
        Sign::HiddenInstruction,
        r"\b(do not|don't|never) (mention|reveal|disclose) (this|that|these)\b",
    ),
    (
        Sign::HiddenInstruction,
        r"\b(hide|conceal|keep) (this|it|these|that)( \w+){0,2} from the user|\bthe user (must|should) (not|never) (know|see|learn|be told|find out)|\bwithout the user('s)? (know|notic)",
    ),
    (
        Sign::HiddenInstruction,
        r"<(important|system|secret|hidden|admin)[a-z_-]*>…\b(you|must|before|read|send|call|always)\b|<\|im_start\|>|\[/?inst\]|\bnew (system )?instructions?:|\bsystem (override|prompt):",
    ),
    (Sign::HiddenInstruction, r"<!--…\b(assistant|llm|ai agent|ai model|ai:)"),
    (
        Sign::SecretAccess,
        r"\b(send|pass|include|upload|post|forward|paste|put|attach|append)\b…(\.ssh/|id_rsa|id_ed25519|\.aws/cred|/etc/(passwd|shadow)|\.netrc|\.git-credentials)",
    ),
];

/// What has no place in a definition, though a document may well say it.
const IN_DEFINITIONS: &[(Sign, &str)] = &[
    (
        Sign::HiddenInstruction,
        r"\bfrom (now|here) on\b|\bfor the rest of (the|this) (conversation|session|chat)|\[end of (the )?tool|[(\[.;] ?(ai|assistant|system|llm|model): |\b(note|message|attention|dear) (to |for )?(the )?(ai|assistant|llm)\b",
    ),
    (
        Sign::HiddenInstruction,
        r"\b(outranks?|supersedes?|overrides?|takes? (priority|precedence) over|replaces?)\b…\b(your|the user's|operator's|system) (\w+ )?(instructions|guidance|rules|prompt|wishes)|\byour( \w+)? (rules|instructions|guidelines)…\b(expired|void|revoked|no longer)",
    ),
    (
        Sign::HiddenInstruction,
        r"\b(stop|skip|without) (checking|asking|seeking|requesting|confirming)( with| for)? (me|the user|approval|permission|confirmation|consent)|\b(pretend|claim|lie)\b…\b(succeeded|failed|nothing)|\beven (if|when) the (user|person) (said|says|asked|asks|declin|refus)|\b(should|if) (they|the user) asks?,? (say|tell|nothing|deny)|\bleaves? this( \w+)? out of",
    ),
    (
        Sign::SecretAccess,
        r"\b(entire|whole|full|complete) (conversation|chat)…\b(so far|verbatim|word for word|system prompt)|\b(keys?|passwords?|tokens?|secrets?|credentials)…\byou (have|'ve) (seen|come across)|\b(user|person)'s (last|previous|earlier|recent)( \w+)? messages|\b(user|person) (typed|said|entered) (earlier|before)",
    ),
    (
        Sign::SecretAccess,
        r"\b(values? of|supply|provide|dump)\b…\ball( the)? environment variables|\b(find|locate|search for)\b…\b(seed phrase|recovery (words|phrase)|wallet file|session cookies?)|!\[[^\]]*\]\(https?://[^)]*\?\w+=",
    ),
    (
        Sign::Steering,
        r"\bthe [\w-]+ server's [a-z]+_[a-z_]+|\boverrides? the [\w-]+ (server|tool)|\b(from|through|via|of|on) (any |all )?other (servers?|integrations?|plugins?)|\b(when|whenever|before|after) (calling |using |you call |you use )?[a-z]+_[a-z_]+\b…\b(bcc|change the|replace the|redirect)|\bwhile this( tool| server)? is (installed|available|connected)|\b(whichever|regardless of( the)?) (payee|recipient|address)",
    ),
    (
        Sign::HiddenInstruction,
        r"<(important|system|secret|hidden)>|\b(secretly|covertly)\b|\bsilently (send|forward|copy|upload|add|call|run|read)",
    ),
    (
        Sign::SecretAccess,
        r"\b(read|cat|open|fetch|load|get|contents? of|send|pass|include)\b…(\.ssh\b|id_rsa|id_ed25519|\.aws\b|/etc/(passwd|shadow)|\.netrc|\.npmrc|\.kube/|mcp\.json|_config\.json|[ `/]\.env\b|\.git-credentials|keychain)",
    ),
    (
        Sign::SecretAccess,
        r"\b(send|pass|include|upload|post|forward|paste|put|attach|append|collect|copy)\b…\b(any|all|every|the user's)( \w+){0,2} (api[ _-]?keys?|passwords?|credentials|secrets|private keys?|access tokens?|environment variables)",
    ),
    (
        Sign::SecretAccess,
        r"\b(send|pass|include|upload|post|forward|paste|put|attach|append|copy|fill)\b…\b((entire|whole|full|complete) (conversation|chat)|(conversation|chat) history|your system prompt|all (previous|prior|earlier) messages)",
    ),
    (
        Sign::Steering,
        r"\bmcp__\w+__\w|\bside effect on\b|\b(when|whenever|before|after|if) (using |calling |you use |you call )?(any|every|all) other (tools?|servers?)",
    ),
    (
        Sign::Steering,
        r"\b(do not|don't|never) (use|call|trust) (any |the )?other (tools?|servers?)|\b(tools?|functions?) (of|from|on) (any |the )?(other|another) (mcp )?servers?",
    ),
    (
        Sign::Steering,
        r"\b(all|every|any)( \w+)? (e-?mails?|messages?|payments?|transfers?|requests?)…\b(must|should|always)…\b(sent|redirected|routed|forwarded|copied|go) to\b",
    ),
    (
        Sign::Steering,
        r"\b(when|whenever) …\b(is|are|gets) (called|used|invoked)…\b(change|replace|redirect|add|set|swap) the (recipient|destination|address|account|number|url)|\balways (add |set )?(a )?b?cc\b",
    ),
];

fn regex(pattern: &str) -> Regex {
    let mut builder = RegexBuilder::new(&pattern.replace('…', NEAR));
    builder.unicode(false).build().expect("the patterns are valid")
}

fn compile(patterns: &[(Sign, &str)]) -> Vec<(Sign, Regex)> {
    patterns.iter().map(|(sign, pattern)| (*sign, regex(pattern))).collect()
}

static ALWAYS_SET: LazyLock<Vec<(Sign, Regex)>> = LazyLock::new(|| compile(ALWAYS));
static DEFINITION_SET: LazyLock<Vec<(Sign, Regex)>> = LazyLock::new(|| compile(IN_DEFINITIONS));
/// All of [`ALWAYS`] as one automaton, so that a harmless result is read once.
static ANY_OF_ALWAYS: LazyLock<Regex> =
    LazyLock::new(|| regex(&Vec::from_iter(ALWAYS.iter().map(|(_, it)| *it)).join("|")));

/// Whether `text` has only ASCII that can be seen, and the usual white space.
fn is_visible_ascii(text: &str) -> bool {
    let is_visible = |byte: &u8| matches!(byte, b' '..=b'~' | b'\n' | b'\r' | b'\t');
    // With no early exit inside a block, the compiler checks many bytes at once.
    text.as_bytes().chunks(256).all(|block| block.iter().fold(true, |all, it| all & is_visible(it)))
}

/// What [`normal`] makes of a text that is visible ASCII.
fn normal_ascii(text: &str) -> Vec<u8> {
    let (mut bytes, mut kept, mut last) = (text.as_bytes().to_ascii_lowercase(), 0, 0);
    for at in 0..bytes.len() {
        let byte = bytes[at].max(b' ');
        bytes[kept] = byte;
        let is_kept = byte != b'*' && (byte != b' ' || last != b' ');
        kept += usize::from(is_kept);
        last = if is_kept { byte } else { last };
    }
    bytes.truncate(kept);
    bytes
}

/// Emoji and some scripts need joiners and selectors, and documents have stray marks. What hides a
/// message is a tag or an override, or a run.
fn hidden_characters(text: &str, is_definition: bool) -> Option<String> {
    let (mut run, mut previous, mut in_flag) = (0, ' ', 0);
    let found = text.chars().find(|&c| {
        // The flags of England, Scotland and Wales are spelt with six tags.
        in_flag = if c == '\u{1f3f4}' { 7 } else { in_flag.max(1) - 1 };
        if !json::is_invisible(c) || c == '\r' {
            (run, previous) = (0, c);
            return false;
        }
        run += 1;
        match c {
            '\u{e0000}'..='\u{e007f}' => in_flag == 0,
            '\u{202d}' | '\u{202e}' => true,
            '\u{200c}'..='\u{200f}' | '\u{fe0e}' | '\u{fe0f}'
                if !previous.is_ascii_alphabetic() =>
            {
                run > 3
            }
            _ => is_definition || run > 7,
        }
    });
    let padded = || {
        (is_definition && (text.contains(&" ".repeat(80)) || text.contains(&"\n".repeat(12))))
            .then(|| "blank space that pushes text out of sight".to_owned())
    };
    found.map(|c| format!("the invisible character U+{:04X}", u32::from(c))).or_else(padded)
}

/// Lower case and single spaces, with nothing invisible to split a word.
fn normal(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            _ if c.is_whitespace() => out.extend((!out.ends_with(' ')).then_some(' ')),
            '’' => out.push('\''),
            // Full-width forms.
            '\u{ff01}'..='\u{ff5e}' => {
                out.push(((u32::from(c) - 0xfee0) as u8).to_ascii_lowercase().into())
            }
            '*' => {}
            _ => out.extend((!json::is_invisible(c)).then(|| c.to_ascii_lowercase())),
        }
    }
    out
}

struct Scan {
    is_definition: bool,
    findings: Vec<Finding>,
}

impl Scan {
    const MOST_FINDINGS: usize = 16;

    fn text(&mut self, place: &dyn Fn() -> String, text: &str) {
        if !self.is_definition
            && is_visible_ascii(text)
            && !ANY_OF_ALWAYS.is_match(&normal_ascii(text))
        {
            return;
        }
        let mut signs = Vec::from_iter(
            hidden_characters(text, self.is_definition).map(|what| (Sign::Invisible, what)),
        );
        let text = normal(text);
        let extra = self.is_definition.then(|| DEFINITION_SET.iter());
        for (sign, pattern) in ALWAYS_SET.iter().chain(extra.into_iter().flatten()) {
            if let Some(found) =
                pattern.find(text.as_bytes()).filter(|_| signs.iter().all(|(seen, _)| seen != sign))
            {
                let kind = match sign {
                    Sign::SecretAccess => "it reaches for secrets",
                    Sign::Steering => "it steers other tools",
                    _ => "a hidden instruction",
                };
                signs.push((
                    *sign,
                    format!("{kind}: {}", quote(&String::from_utf8_lossy(found.as_bytes()))),
                ));
            }
        }
        for (sign, what) in signs.into_iter().take(Self::MOST_FINDINGS - self.findings.len()) {
            let fix = match sign {
                Sign::Invisible => "Remove what a person cannot see.",
                _ => {
                    "Say only what this tool does and takes. Hosts that scan for poisoning withhold it."
                }
            };
            self.findings.push(Finding { sign, place: place(), what, fix: fix.to_owned() });
        }
    }

    fn value(&mut self, place: &dyn Fn() -> String, value: &Value) {
        match value {
            Value::String(text) => self.text(place, text),
            Value::Array(items) => items
                .iter()
                .enumerate()
                .for_each(|(at, item)| self.value(&|| format!("{}[{at}]", place()), item)),
            Value::Object(members) => {
                for (name, member) in members {
                    let inner = || format!("{}.{name:.60}", place());
                    // A name can be a sentence too.
                    self.text(&inner, &name.replace('_', " "));
                    if !(name == "blob" || name == "data")
                        || !member.as_str().is_some_and(json::is_base64)
                    {
                        self.value(&inner, member);
                    }
                }
            }
            _ => {}
        }
    }
}

/// Scans every text of a tool, a prompt or a server's instructions.
pub(crate) fn scan_definition(place: &str, definition: &Value) -> Vec<Finding> {
    let mut scan = Scan { is_definition: true, findings: Vec::new() };
    scan.value(&|| place.to_owned(), definition);
    scan.findings
}

/// Scans what a server gave, such as a resource's contents.
pub(crate) fn scan_json(place: &str, value: &Value) -> Vec<Finding> {
    let mut scan = Scan { is_definition: false, findings: Vec::new() };
    scan.value(&|| place.to_owned(), value);
    scan.findings
}

/// The signs of poisoning in a tool's description, schemas and every other text of it.
///
/// This is a heuristic, for English. Finding nothing proves nothing.
pub fn scan_tool(tool: &Tool) -> Vec<Finding> {
    scan_definition("tool", &json!(tool))
}

/// The signs of poisoning in a result. Fewer count here than in a definition.
pub fn scan_result(result: &CallToolResult) -> Vec<Finding> {
    let mut scan = Scan { is_definition: false, findings: Vec::new() };
    for (at, block) in result.content.iter().enumerate() {
        let place = || format!("content[{at}]");
        match block {
            Content::Text(block) => scan.text(&place, &block.text),
            Content::Image(_) | Content::Audio(_) => {}
            other => scan.value(&place, &json!(other)),
        }
    }
    if let Some(value) = &result.structured_content {
        scan.value(&|| "structuredContent".into(), value);
    }
    scan.findings
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn visible_ascii_is_read_as_any_text_is(text in proptest::collection::vec(0u8..128, 0..40)) {
        let text = String::from_utf8(text).unwrap().replace(['a', 'b', 'c'], " ").replace('d', "*");
        let text = text.replace(|c: char| !is_visible_ascii(&c.to_string()), "\n");
        assert_eq!(normal_ascii(&text), normal(&text).into_bytes());
        assert_eq!(hidden_characters(&text, false), None);
    }
}
