//! Seeded properties of the envelope, the JSON readers and URI templates.

use mcplane_core::{
    header, json,
    jsonrpc::{Frame, Message, Payload, RequestId, encode},
    sse,
    uri_template::UriTemplate,
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::{collection, prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        r#"[\[\]{}"\\\na고]{0,6}"#.prop_map(Value::from),
    ];
    leaf.prop_recursive(6, 40, 4, |inner| {
        prop_oneof![
            collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            collection::vec((".{0,3}", inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

#[test]
fn each_character_is_found_at_each_place_in_a_string() {
    for (character, place) in ('\0'..='\u{ff}').flat_map(|it| (0..140).map(move |at| (it, at))) {
        let (text, mut written) =
            (format!("{}{character}{}", "!".repeat(place), " ".repeat(9)), Vec::new());
        encode::append_str(&mut written, &text);
        assert_eq!(written, serde_json::to_vec(&text).unwrap());
    }
}

#[test]
fn the_reader_reads_each_shape_that_serde_writes() {
    use std::collections::BTreeMap;

    #[derive(Debug, PartialEq, serde::Deserialize, serde::Serialize)]
    enum Shape {
        Unit,
        Newtype(Option<char>),
        Tuple(i128, ()),
        Struct { by_number: BTreeMap<i8, bool> },
    }

    let by_number = BTreeMap::from([(-1, true)]);
    let all = [
        Shape::Unit,
        Shape::Newtype(Some('\n')),
        Shape::Tuple(i128::MIN, ()),
        Shape::Struct { by_number },
    ];
    assert_eq!(json::exact::<Vec<Shape>>(&json::text(&all)).unwrap(), all);
    assert!(
        json::exact::<(u8,)>("[1,2]").is_err() && json::exact::<Value>(&"[".repeat(999)).is_err()
    );
}

fn any_id() -> impl Strategy<Value = RequestId> {
    prop_oneof![any::<u64>().prop_map(RequestId::from), ".{0,8}".prop_map(RequestId::String)]
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn parse(bytes: Vec<u8>) -> Option<Message> {
    if let Frame::Single(message) = Frame::parse(bytes, 128, 8) { Some(message) } else { None }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_request_is_read_as_it_was_written(id in any_id(), method in ".*", value in any_json()) {
        let params = json!({ "value": value });
        let bytes = encode::call(Some(&id), &method, |out| encode::append(out, &params));
        prop_assert!(!bytes.contains(&b'\n'));
        let Some(Message::Request(request)) = parse(bytes) else { panic!("not a request") };
        prop_assert_eq!((request.id, &*request.method), (id, &*method));
        prop_assert_eq!(request.params.parse::<Value>().unwrap(), params);
    }

    #[test]
    fn the_reader_agrees_with_serde_json_on_damaged_text(
        value in any_json(),
        at in any::<prop::sample::Index>(),
        damage in r#"[\[\]{}",: 0e\\n-]{0,2}"#,
    ) {
        let mut text = format!("{value:#}");
        prop_assert_eq!(json::exact::<Value>(&text).unwrap(), value);
        text.insert_str(text.floor_char_boundary(at.index(text.len() + 1)), &damage);
        let (own, theirs) = (json::decode::<Value>(&text), serde_json::from_str::<Value>(&text));
        prop_assert_eq!(own.is_ok(), theirs.is_ok(), "{}", text);
    }

    #[test]
    fn a_float_is_exact_in_the_ways_that_programs_print_it(double in any::<f64>(), single in any::<f32>()) {
        for text in [format!("{double:e}"), format!("{double:.16e}"), format!("{double:?}")] {
            prop_assert_eq!(json::exact::<f64>(&text).unwrap(), double);
        }
        for text in [format!("{single:e}"), format!("{:e}", f64::from(single))] {
            prop_assert_eq!(json::exact::<f32>(&text).unwrap(), single);
        }
    }

    #[test]
    fn a_number_with_more_digits_than_a_float_has_is_refused(text in r"-?[1-9]\.[0-9]{16,30}[1-9](e-?[0-9]{1,2})?") {
        prop_assert!(json::exact::<f64>(&text).is_err() && json::exact::<Value>(&text).is_err());
        prop_assert_eq!(json::decode::<f64>(&text).unwrap(), text.parse::<f64>().unwrap());
    }

    #[test]
    fn a_damaged_message_is_accepted_only_if_it_is_still_json(
        value in any_json(),
        at in any::<prop::sample::Index>(),
        byte in any::<u8>(),
    ) {
        let mut bytes = encode::result(&7.into(), |out| encode::append(out, &value));
        let at = at.index(bytes.len());
        bytes[at] = byte;
        let is_json = str::from_utf8(&bytes)
            .is_ok_and(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok());
        prop_assert!(is_json || matches!(parse(bytes), Some(Message::Malformed(_))));
    }

    #[test]
    fn any_text_passes_through_a_header(text in r"(\PC|[ \t\r\n]|=\?base64\?|\?=){0,6}") {
        let value = header::encode(&text);
        prop_assert!(value.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
        let padded = format!(" {value}\t");
        prop_assert_eq!(header::decode(padded.as_bytes()), Some(text.as_str().into()));
    }

    #[test]
    fn events_do_not_depend_on_line_endings_or_chunks(
        events in collection::vec(collection::vec("[a고:][a ]{0,3}", 0..3), 0..4),
        ending in "\n|\r|\r\n",
        size in 1_usize..9,
    ) {
        let mut stream = String::from("\u{feff}retry: 7\n");
        for (id, lines) in events.iter().enumerate() {
            stream += &format!(": comment\nid:{id}\n");
            stream.extend(lines.iter().map(|line| format!("data: {line}\n")).chain(["\n".into()]));
        }
        let stream = (stream + "id: unfinished\ndata: x\n").replace('\n', &ending);
        let mut reader = sse::Reader::new(100);
        let read = stream.as_bytes().chunks(size).flat_map(|chunk| reader.feed(chunk).unwrap());
        let expected = events.iter().filter(|lines| !lines.is_empty()).map(|lines| lines.join("\n").into_bytes());
        prop_assert_eq!(read.map(|event| event.data).collect::<Vec<_>>(), expected.collect::<Vec<_>>());
        prop_assert_eq!(reader.last_id().map(str::to_owned), events.len().checked_sub(1).map(|id| id.to_string()));
        prop_assert_eq!(reader.retry, Some(std::time::Duration::from_millis(7)));
    }

    #[test]
    fn nesting_is_measured_outside_strings(value in any_json(), limit in 0_usize..7) {
        let outcome = json::Scanner::new(&format!("{value:#}"), limit).skip();
        prop_assert_eq!(outcome.err(), (depth(&value) > limit).then_some(json::Fault::TooDeep));
    }

    #[test]
    fn the_scanner_takes_what_serde_json_takes(
        texts in collection::vec(r#"([-+.eE01,:\[\]{} \t\x0c]|"(a|\\[nxu]|00e9|\x01){0,3}"|null|tru){1,5}"#, 50),
    ) {
        for text in texts {
            let mut scanner = json::Scanner::new(&text, 128);
            let is_json = serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
            prop_assert_eq!(scanner.skip().and_then(|()| scanner.end()).is_ok(), is_json, "{}", text);
        }
    }

    #[test]
    fn an_object_kept_as_text_is_written_as_it_was(members in collection::vec((r#"[a"\\\n고]{0,3}"#, any_json()), 0..4)) {
        let text = Value::from_iter(members).to_string();
        prop_assert_eq!(json::RawObject::parse(&text).unwrap().to_string(), text);
    }

    #[test]
    fn a_name_is_repeated_only_within_one_object(
        outer in collection::vec("[abc]{0,2}", 1..5),
        inner in collection::vec("[abc]{0,2}", 0..5),
    ) {
        let object = |names: &[String], value: &str| {
            format!("{{{}}}", Vec::from_iter(names.iter().map(|it| format!("{it:?}:{value}"))).join(","))
        };
        let repeats = |names: &[String]| (1..names.len()).any(|at| names[..at].contains(&names[at]));
        let text = object(&outer, &format!("[{0},{0}]", object(&inner, "1")));
        prop_assert_eq!(json::ambiguity(&text).is_some(), repeats(&outer) || repeats(&inner), "{}", text);
        for text in [text.replacen('a', r"\u0061", 1), text] {
            let is_cleared = Payload::from(text.clone()).is_unambiguous();
            prop_assert!(!is_cleared || json::ambiguity(&text).is_none(), "{}", text);
        }
    }

    #[test]
    fn a_string_is_written_as_serde_json_writes_it(text in r#"[ !#\[\]\x7f고]{0,150}["\\\x00\x1f]?a{0,80}"#) {
        let mut written = Vec::new();
        encode::append_str(&mut written, &text);
        prop_assert_eq!(written, serde_json::to_vec(&text).unwrap());
    }

    #[test]
    fn an_expanded_template_matches_with_the_same_values(a in ".+", b in ".+", q in ".*") {
        let template = UriTemplate::parse("x://{a}/고/{+b}.txt{?p,q}").unwrap();
        let escape = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
        let uri = format!("x://{}/고/{}/{1}.txt?q={}", escape(&a), escape(&b), escape(&q));
        let expected = vec![("a", a.clone()), ("b", format!("{b}/{b}")), ("q", q.clone())];
        prop_assert_eq!(template.matches(&uri), Some(expected));
    }

    #[test]
    fn whatever_matches_a_template_is_an_expansion_of_it(
        template in r"([ab/고]|\{\+?[xyz]\}|[{}]){0,6}",
        uri in "[ab/고]{0,8}",
    ) {
        let Ok(parsed) = UriTemplate::parse(&template) else { return Ok(()) };
        let Some(values) = parsed.matches(&uri) else { return Ok(()) };
        let fill = |text: String, (name, value): &(&str, String)| {
            text.replace(&format!("{{{name}}}"), &value.replace('/', "%2F"))
                .replace(&format!("{{+{name}}}"), value)
        };
        prop_assert_eq!(values.iter().fold(template.clone(), fill), uri);
    }
}

#[test]
fn ordinary_payloads_need_no_second_scan_for_repeats() {
    for text in [
        r#"{"name":"add","arguments":{"a":1,"b":2},"_meta":{"io.modelcontextprotocol/protocolVersion":"",
            "io.modelcontextprotocol/clientInfo":{"name":"","version":""},
            "io.modelcontextprotocol/clientCapabilities":{},"progressToken":1}}"#,
        r#"{"content":[{"type":"text","text":""},{"type":"text","text":""}],"structuredContent":{},
            "isError":false,"resultType":"complete","_meta":{}}"#,
    ] {
        assert!(Payload::from(text.to_owned()).is_unambiguous(), "{text}");
    }
}
