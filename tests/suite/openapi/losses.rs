//! What is left out of a document, and how that is told.

use serde_json::json;

use super::{Api, names, one, taking, to, warnings};
use crate::assert_says;

#[tokio::test]
async fn an_operation_that_cannot_be_converted_is_left_out_with_its_cause() {
    let api = Api::new().await;
    let body = |schema| json!({ "requestBody": { "required": true, "content": { "application/json": { "schema": schema } } } });
    let nested = (0..40).fold(json!({}), |inner, _| json!({ "items": inner }));
    let cases = [
        (
            "/remote",
            "post",
            body(json!({ "items": { "$ref": format!("{}/x.json", api.url) } })),
            "which is not read",
        ),
        ("/file", "post", body(json!({ "$ref": "../x.json#/A" })), "which is not read"),
        ("/missing", "post", body(to("Gone")), "Gone\", which is not in the document"),
        (
            "/circle",
            "get",
            json!({ "parameters": [{ "$ref": "#/paths/~1circle/get/parameters/0" }] }),
            "circle, or",
        ),
        (
            "/two-types",
            "post",
            body(json!({ "allOf": [{ "type": "string" }, { "type": "integer" }] })),
            "it needs \"body\", and no value fits",
        ),
        (
            "/two-values",
            "post",
            body(json!({ "allOf": [{ "enum": ["a"] }, { "enum": ["b"] }] })),
            "no value fits",
        ),
        ("/endless", "post", body(to("Endless")), "it needs \"parent\", and no value fits"),
        ("/deep", "post", body(nested), "more than 32 deep"),
        (
            "/nowhere",
            "get",
            json!({ "parameters": [{ "in": "qeury", "name": "a", "required": true }] }),
            "\"a\" is in \"qeury\"",
        ),
        ("/slip", "post", json!({ "requestbody": {} }), "may be meant as `requestBody`"),
        ("/slips", "get", json!({ "paramters": [] }), "may be meant as `parameters`"),
        ("/empty", "post", json!({ "requestBody": { "required": true } }), "has no media type"),
        ("/nameless", "get", json!({ "parameters": [{ "in": "query" }] }), "has no `name`"),
        (
            "/style/{a}",
            "get",
            json!({ "parameters": [{ "in": "path", "name": "a", "style": "deepObject" }] }),
            "the style",
        ),
        (
            "/mixed",
            "post",
            json!({ "requestBody": { "content": { "multipart/mixed": {} } } }),
            "multipart/mixed",
        ),
        (
            "/steer",
            "get",
            json!({ "parameters": [{ "in": "header", "name": "X-HTTP-Method", "required": true }] }),
            "is required",
        ),
        ("/elsewhere", "get", json!({ "$ref": "get.json" }), "which is not read"),
        ("/trace", "trace", json!({}), "echo the credentials"),
        ("/open/{a", "get", json!({}), "no `}`"),
        ("@evil.test/", "get", json!({}), "does not begin with `/`"),
        ("/\u{1b}[2J", "get", json!(7), "not an object"),
    ];
    let mut document =
        one("get", "/fine", json!({ "responses": { "200": { "$ref": "elsewhere.json" } } }));
    for (path, method, operation, _) in &cases {
        document["paths"][path][method] = operation.clone();
    }
    document["components"]["schemas"]["Endless"] =
        json!({ "properties": { "parent": to("Endless") }, "required": ["parent"] });
    let loaded = api.with(&document).load().await.unwrap();
    assert_eq!(loaded.warnings().len(), cases.len());
    for (warning, (path, _, _, cause)) in loaded.warnings().iter().zip(cases) {
        assert_says(warning, &[&path.escape_debug().to_string(), "is left out", cause]);
    }
    assert_eq!(names(api.with(&document)).await, ["op"]);
    assert!(api.take().is_empty());
}

#[tokio::test]
async fn what_a_tool_lacks_of_its_operation_is_named() {
    let api = Api::new().await;
    let body = |schema| taking("application/json", json!({ "schema": schema }));
    let member = |schema| body(json!({ "properties": { "a": schema } }));
    let parameter = |it| one("get", "/", json!({ "parameters": [it] }));
    let record = json!({ "properties": { "a": {} } });
    let part = json!({ "schema": record, "encoding": { "a": { "headers": { "X-Part": {} } } } });
    let file = json!({ "properties": { "file": { "type": "string", "format": "binary" } } });
    let content = json!({ "application/json": { "schema": record }, "multipart/form-data": { "schema": file } });
    let mut certified = one("get", "/", json!({ "security": [{ "tls": [] }] }));
    certified["components"]["securitySchemes"]["tls"]["type"] = json!("mutualTLS");
    for (document, loss) in [
        (certified, "client certificate"),
        (one("post", "/", json!({ "requestBody": { "content": content } })), "the member \"a\""),
        (member(json!({ "maxLenght": 3 })), "may be meant as `maxLength`"),
        (member(json!({ "minimum": "5" })), "`minimum` is ignored, since it is not a number"),
        (member(json!({ "enum": "a" })), "`enum` is ignored"),
        (parameter(json!({ "in": "query", "name": "a", "shema": {} })), "meant as `schema`"),
        (parameter(json!({ "in": "query", "name": "a", "required": "true" })), "true or false"),
        (taking("application/json", json!({ "schemas": record })), "meant as `schema`"),
        (body(json!({ "type": "objct", "properties": { "a": {} } })), "\"objct\" is unknown"),
        (body(json!({ "properties": { "a": {} }, "requierd": ["a"] })), "meant as `required`"),
        (body(json!({ "properties": { "a": {} }, "const": { "a": 1 } })), "`const` of its body"),
        (body(json!({ "properties": { "a": {} }, "propertyNames": {} })), "`propertyNames`"),
        (member(json!({ "pattern": "(" })), "the pattern \"(\" cannot be checked"),
        (
            member(json!({ "allOf": [{ "type": "string" }, { "type": "array" }] })),
            "its argument \"a\" is left out: no value fits it",
        ),
        (member(json!({ "type": "strng" })), "the type \"strng\" is unknown"),
        (member(json!({ "items": { "type": ["int", "null"] } })), "the type \"int\" is unknown"),
        (parameter(json!({ "in": "path", "name": "id" })), "\"id\" is left out: its path lacks it"),
        (parameter(json!({ "in": "qeury", "name": "a" })), "\"a\" is left out: it is in \"qeury\""),
        (member(json!({ "dependentSchemas": {} })), "`dependentSchemas`"),
        (member(json!({ "not": { "format": "date" } })), "`not`"),
        (member(json!({ "type": "integer", "enum": ["1"] })), "`enum` contradicts"),
        (
            body(json!({ "properties": { "a": {}, "b": {} }, "minProperties": 1 })),
            "`minProperties`",
        ),
        (parameter(json!({ "in": "header", "name": "X-HTTP-Method" })), "\"X-HTTP-Method\""),
        (parameter(json!({ "in": "query", "name": "a", "style": "matrix" })), "\"matrix\""),
        (
            parameter(json!({ "in": "header", "name": "Cookie", "required": true })),
            "\"Cookie\", which is not configured",
        ),
        (taking("multipart/form-data", part), "the headers of its part \"a\""),
        (taking("application/cbor", json!({ "schema": record })), "\"application/cbor\""),
        (one("post", "/", json!({ "requestBody": { "content": {} } })), "no media type"),
        (one("post", "/", json!({ "callbacks": { "done": {} } })), "callbacks"),
    ] {
        let warnings = warnings(api.with(&document)).await;
        assert_eq!(warnings.len(), 1, "{loss}: {warnings:?}");
        assert_says(&warnings[0], &["the operation \"op\"", loss]);
        assert_eq!(names(api.with(&document)).await, ["op"]);
    }
}

#[tokio::test]
async fn a_part_whose_type_is_misspelt_is_no_file() {
    let api = Api::new().await;
    let schema = json!({ "properties": { "a": { "type": "strng" } } });
    let mut document = taking("multipart/form-data", json!({ "schema": schema }));
    document["openapi"] = json!("3.1.0");
    assert_says(warnings(api.with(&document)).await.concat(), &["\"strng\" is unknown"]);
    let client = super::connect(api.with(&document)).await;
    let request = api.request(&client, json!({ "a": "test" })).await;
    assert_says(request.text(), &["\r\n\r\ntest\r\n"]);
}

#[tokio::test]
async fn a_body_of_text_keeps_its_rules() {
    let api = Api::new().await;
    let document = taking("text/plain", json!({ "schema": { "type": "string", "maxLength": 2 } }));
    let client = super::connect(api.with(&document)).await;
    assert_eq!(api.request(&client, json!({ "body": "ab" })).await.text(), "ab");
    api.refusal(&client, json!({ "body": "abc" })).await;
}

#[tokio::test]
async fn a_header_that_frames_a_body_cannot_be_configured() {
    let (api, document) = (Api::new().await, one("get", "/", json!({})));
    for name in ["Content-Length", "transfer-encoding", "Content-Encoding"] {
        let error = api.with(&document).header(name, "5").load().await.unwrap_err();
        assert_says(error, &[name, "cannot be configured"]);
    }
}

#[tokio::test]
async fn webhooks_are_named() {
    let mut document = one("get", "/", json!({}));
    document["webhooks"]["paid"]["post"] = json!({});
    assert_says(warnings(Api::new().await.with(&document)).await.concat(), &["webhooks"]);
}

#[tokio::test]
async fn a_one_of_is_named_if_a_value_may_fit_two_choices() {
    let api = Api::new().await;
    let of = |kind: &str| json!({ "type": kind });
    let kind =
        |it: &str| json!({ "properties": { "kind": { "const": it } }, "required": ["kind"] });
    let having = |it: &str| json!({ "properties": { it: {} }, "required": [it] });
    let only = |it: &str| json!({ "properties": { it: {} }, "additionalProperties": false });
    let nullable = |kind: &str| json!({ "type": kind, "nullable": true });
    for (choices, may_overlap) in [
        (json!([of("string"), of("integer"), of("null")]), false),
        (json!([{ "enum": ["a"] }, { "enum": ["b"] }]), false),
        (json!([of("integer"), { "enum": ["all"] }]), false),
        (json!([kind("cat"), kind("dog")]), false),
        (json!([having("a"), only("b")]), false),
        (json!([{ "oneOf": [kind("cat"), kind("dog")] }, kind("fish")]), false),
        (json!([of("number"), of("integer")]), true),
        (json!([nullable("string"), nullable("integer")]), true),
        (json!([{ "enum": ["a", "b"] }, { "enum": ["b"] }]), true),
        (json!([kind("cat"), kind("dog"), kind("cat")]), true),
        (json!([having("a"), having("b")]), true),
        (json!([only("a"), only("b")]), true),
    ] {
        let schema = json!({ "properties": { "pet": { "oneOf": choices } } });
        let document = taking("application/json", json!({ "schema": schema }));
        let warnings = warnings(api.with(&document)).await;
        assert_eq!(warnings.len(), usize::from(may_overlap), "{choices}: {warnings:?}");
        if may_overlap {
            assert_says(&warnings[0], &["only one choice of a `oneOf` in \"op\""]);
        }
    }
}

#[tokio::test]
async fn an_optional_body_that_no_value_fits_costs_only_itself() {
    let api = Api::new().await;
    let members = json!({ "a": { "allOf": [{ "type": "string" }, { "type": "array" }] }, "b": {} });
    let content =
        json!({ "application/json": { "schema": { "properties": members, "required": ["a"] } } });
    let document = one("post", "/", json!({ "requestBody": { "content": content } }));
    assert_says(&warnings(api.with(&document)).await[0], &["sent with no body"]);
    let client = super::connect(api.with(&document)).await;
    assert_eq!(api.request(&client, json!({})).await.text(), "");
    api.refusal(&client, json!({ "b": 1 })).await;
}

#[tokio::test]
async fn an_optional_query_that_no_value_fits_costs_only_itself() {
    let api = Api::new().await;
    let members =
        json!({ "a": { "allOf": [{ "type": "string" }, { "type": "integer" }] }, "b": {} });
    let content =
        json!({ "application/json": { "schema": { "properties": members, "required": ["a"] } } });
    let query = json!({ "in": "querystring", "name": "q", "content": content });
    let document = one("get", "/", json!({ "parameters": [query] }));
    assert_says(&warnings(api.with(&document)).await[0], &["sent with no query"]);
    let client = super::connect(api.with(&document)).await;
    assert_eq!(super::input_schema(&client).await["properties"], json!({}));
    api.request(&client, json!({})).await;
}

#[tokio::test]
async fn a_key_that_may_hide_an_operation_is_named() {
    let api = Api::new().await;
    let mut document = one("get", "/", json!({}));
    document["paths"]["/"]["gett"] = json!({});
    document["paths"]["/"]["x-amazon-apigateway-any-method"] = json!({ "responses": {} });
    document["paths"]["/"]["x-internal"] = json!(true);
    let warnings = warnings(api.with(&document)).await;
    assert_eq!(warnings.len(), 2);
    assert_says(warnings.concat(), &["\"gett\"", "\"x-amazon-apigateway-any-method\""]);
}
