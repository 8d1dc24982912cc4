//! Money, dates, ids and files need no glue.

use chrono::{DateTime, NaiveDate, Utc};
use mcplane::{File, prelude::*};
use rust_decimal::Decimal;
use serde_json::json;
use url::Url;
use uuid::Uuid;

use crate::{answer, assert_says, client};

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "kind")]
#[expect(dead_code, reason = "it is only printed")]
enum Line {
    Fee { amount: Decimal },
    Hours { amount: u8 },
}

#[tool]
async fn pay(
    #[schemars(range(min = 0))] amount: Option<Decimal>,
    lines: Option<Vec<Line>>,
) -> String {
    format!("{amount:?} {lines:?}")
}

#[tokio::test]
async fn a_decimal_keeps_its_digits_as_a_string_or_a_number() {
    for written in ["19.90", "12345678901234567890.12345678", "7"] {
        for arguments in
            [format!(r#"{{"amount":{written}}}"#), format!(r#"{{"amount":"{written}"}}"#)]
        {
            assert_eq!(answer(routes![pay], &arguments).await, format!("Some({written}) None"));
        }
    }
    let lines = r#"{"lines":[{"amount":0.1,"kind":"Fee"},{"amount":2,"kind":"Hours"}]}"#;
    assert_says(answer(routes![pay], lines).await, "[Fee { amount: 0.1 }, Hours { amount: 2 }]");
}

#[tokio::test]
async fn a_decimal_is_held_to_its_bounds_and_precision() {
    for (amount, problem) in [
        (r#""-0.01""#, "expected at least 0"),
        ("-5", "expected at least 0"),
        ("0.12345678901234567890123456789", "expected at most 28 digits"),
        (r#""1e-29""#, "expected at most 28 digits"),
        (r#""1,50""#, r#"expected a decimal number such as "1234.50""#),
    ] {
        let refusal = answer(routes![pay], &format!(r#"{{"amount":{amount}}}"#)).await;
        assert_eq!(refusal, format!("Invalid arguments:\n- `amount`: {problem}"));
    }
}

#[tokio::test]
async fn a_decimal_is_published_as_one_type() {
    let tools = client(routes![pay]).await.list_tools().await.unwrap();
    let expected = json!({ "type": "string", "pattern": r"^-?[0-9]+(\.[0-9]+)?$", "description": "At least 0." });
    assert_eq!(tools[0].input_schema["properties"]["amount"], expected);
}

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
struct Sku;

impl TryFrom<String> for Sku {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.starts_with("SKU") { Ok(Self) } else { Err("it must begin with SKU") }
    }
}

#[tool]
async fn book(
    id: Uuid,
    day: NaiveDate,
    at: DateTime<Utc>,
    link: Url,
    lasts: jiff::SignedDuration,
    #[schemars(email)] contact: String,
    skus: Vec<Sku>,
) -> String {
    format!("{id} {day} {at} {link} {lasts} {contact} {}", skus.len())
}

#[tokio::test]
async fn the_usual_types_are_read() {
    let arguments = json!({
        "id": "3F2B8C1E7A4D4E9B9C550D6E2A1B7F30", "day": "2028-02-29", "at": "2026-01-01T01:00:00+01:00",
        "link": "https://example.com", "lasts": "90m", "contact": "a@example.com", "skus": ["SKU1"],
    });
    assert_eq!(
        answer(routes![book], &arguments.to_string()).await,
        "3f2b8c1e-7a4d-4e9b-9c55-0d6e2a1b7f30 2028-02-29 2026-01-01 00:00:00 UTC https://example.com/ \
         PT1H30M a@example.com 1"
    );
}

#[tokio::test]
async fn every_bad_argument_is_listed_with_an_example() {
    let arguments = json!({
        "id": "7", "at": "2026-01-01", "link": "https://example.com:port", "lasts": "long",
        "contact": "nobody", "skus": ["SKU1", "2", "SKU3", "4"], "extra": 1,
    });
    let refusal = answer(routes![book], &arguments.to_string()).await;
    let problems = [
        "`id`: expected a UUID such as 3f2b8c1e-",
        "`day`: missing; expected a date such as 2026-12-31",
        "`at`: expected a date and time with its offset from UTC, such as 2026-12-31T09:30:00Z",
        "`link`: expected a URI such as https://example.com/page (invalid port number",
        "`lasts`: expected a duration such as PT1H30M",
        "`contact`: expected an email address",
        "`skus[1]`: it must begin with SKU",
        "`skus[3]`: it must begin with SKU",
        "`extra`: unknown",
    ];
    for problem in problems {
        assert_says(&refusal, problem);
    }
    assert_eq!(refusal.lines().count(), 1 + problems.len(), "{refusal}");
}

#[tool]
async fn copy(file: File<8>) -> File<8> {
    file
}

#[tokio::test]
async fn a_file_comes_back_as_the_block_that_suits_it() {
    let client = client(routes![copy]).await;
    for (file, block) in [
        (
            json!({ "name": "a b.csv", "mimeType": "text/csv", "blob": "YSxi", "text": "" }),
            json!({ "type": "resource", "resource": { "uri": "attachment:///a%20b.csv", "mimeType": "text/csv", "text": "a,b" } }),
        ),
        (
            json!({ "name": "a.pdf", "mimeType": "application/pdf", "text": "%PDF" }),
            json!({ "type": "resource", "resource": { "uri": "attachment:///a.pdf", "mimeType": "application/pdf", "blob": "JVBERg==" } }),
        ),
        (
            json!({ "name": "a.png", "mimeType": "image/png", "blob": "iVBO\nRw" }),
            json!({ "type": "image", "mimeType": "image/png", "data": "iVBORw==" }),
        ),
    ] {
        let result = client.call_tool("copy", json!({ "file": file })).await.unwrap();
        assert_eq!(json!(result.content[0]), block);
    }
}

#[tokio::test]
async fn a_file_that_is_too_large_or_names_a_path_is_refused() {
    for (member, value, problem) in [
        ("text", "123456789", "`file`: it has 9 bytes, and the limit is 8"),
        ("name", "../secret", "`file`: its `name` must be"),
        ("name", r"a\b", "`file`: its `name` must be"),
        ("name", "..", "`file`: its `name` must be"),
        ("mimeType", "text/plain\r\nSet-Cookie: a", "`file`: its `mimeType` must be"),
        ("blob", "YQ==", "`file`: give its contents either"),
    ] {
        let mut file = json!({ "name": "a.txt", "mimeType": "text/plain", "text": "a" });
        file[member] = value.into();
        assert_says(answer(routes![copy], &json!({ "file": file }).to_string()).await, problem);
    }
}

#[tool]
async fn price(#[schemars(range(min = 0.01, max = 999.99))] amount: Decimal) -> String {
    amount.to_string()
}

#[tokio::test]
async fn a_bound_counts_the_last_digit_of_a_decimal() {
    for amount in ["999.990000000000000001", "0.00999999999999999999"] {
        assert_says(
            answer(routes![price], &format!(r#"{{"amount":{amount}}}"#)).await,
            "expected at",
        );
    }
    assert_eq!(answer(routes![price], r#"{"amount":999.990}"#).await, "999.990");
}

#[derive(Form)]
struct Discount {
    #[schemars(range(min = 0, max = 100))]
    percent: Decimal,
}

#[tool]
async fn discount(ctx: Context) -> Result<String> {
    Ok(format!("{:?}", ctx.elicit::<Discount>("How much?").await?.accepted().map(|it| it.percent)))
}

#[tokio::test]
async fn a_form_asks_again_for_a_decimal_that_does_not_fit() {
    let server = Server::builder("shop", "1").mount(routes![discount]).build().unwrap();
    for wrong in ["-5", "500", "0.12345678901234567890123456789012"] {
        let (client, user) = mcplane::testing::connect(&server, mcplane::Era::Modern).await;
        user.fill(json!({ "percent": wrong }));
        user.fill(json!({ "percent": "12.50" }));
        assert_eq!(client.call::<String>("discount", ()).await.unwrap(), "Some(12.50)");
    }
}

#[tool]
async fn repeat(text: String) -> String {
    text
}

#[tokio::test]
async fn a_client_reads_a_decimal_whole_or_not_at_all() {
    let client = client(routes![repeat]).await;
    let read =
        async |text: &str| client.call::<[Decimal; 1]>("repeat", json!({ "text": text })).await;
    for number in ["0.12345678901234567890123", "19.90"] {
        assert_eq!(read(&format!("[{number}]")).await.unwrap()[0].to_string(), number);
    }
    for list in ["[1e-30]", "[1.2345678901234e-20]", r#"["0.12345678901234567890123456789012"]"#] {
        assert!(read(list).await.is_err(), "{list}");
    }
}

#[resource("tenant://{id}/{amount}/{+path}{?full}")]
async fn ledger(id: Uuid, amount: Decimal, path: String, full: Option<bool>) -> String {
    format!("{id} {amount} {path} {full:?}")
}

#[tokio::test]
async fn no_spelling_of_a_variable_gets_past_a_visibility_rule() {
    const HIDDEN: &str = "tenant://aaaaaaaa-0000-0000-0000-000000000000/2/a/b";
    let server = Server::builder("books", "1").mount(routes![ledger]);
    let server = server.visibility(|request, _| request.target() != Some(HIDDEN)).build().unwrap();
    let (client, _) = mcplane::testing::connect(&server, mcplane::Era::Modern).await;
    for (part, spelling) in [
        ("aaaaaaaa", "AAAAAAAA"),
        ("-0000-0000-0000-", "000000000000"),
        ("/2/", "/02.0/"),
        ("/a/b", "/a//b"),
        ("/a/b", "/./a/./b"),
        ("/a/b", "/a//b?full=true"),
    ] {
        let uri = HIDDEN.replace(part, spelling);
        assert!(client.read_resource(&uri).await.is_err(), "{uri}");
        assert!(client.read_resource(&uri.replace("/b", "/c")).await.is_ok(), "{uri}");
    }
}
