//! What a tool's schema shows, takes and refuses.

use mcplane::{openapi::OpenApi, source::Schema};
use serde_json::{Value, json, value::RawValue};

use super::{Api, connect, input_schema, one, swagger, to, warnings, with_schemas};
use crate::assert_says;

#[tokio::test]
async fn a_schema_is_plain_and_carries_only_the_definitions_that_it_uses() {
    let schemas = json!({
        "Id": { "type": "integer", "readOnly": true },
        "Pet": { "required": ["id", "name"], "oneOf": [to("Cat")], "properties": { "id": to("Id"), "name": { "type": "string", "example": "Tom" } } },
        "Cat": { "allOf": [to("Pet"), { "required": ["age"], "properties": {
            "name": { "example": "Kit" },
            "age": { "type": "number", "minimum": 0, "exclusiveMinimum": true, "maximum": "old" },
            "coat": { "nullable": true, "allOf": [to("Coat")], "description": "Its colour." },
            "tag": { "type": "string", "pattern": "(" },
            "family": to("Tree"),
        } }] },
        "Coat": { "type": "string", "enum": ["grey", 7] },
        "Tree": { "properties": { "id": to("Id"), "children": { "items": { "allOf": [to("Tree"), { "required": ["children"] }] } } } },
        "Unused": { "$ref": "https://example.com/other.json" },
    });
    let api = Api::new().await;
    let client = connect(api.with(&with_schemas(to("Cat"), schemas))).await;
    let children = json!({ "children": { "type": "array", "items": { "$ref": "#/$defs/Tree" } } });
    assert_eq!(
        input_schema(&client).await,
        json!({
            "type": "object",
            "properties": {
                "name": { "type": "string" },
                "age": { "type": "number", "exclusiveMinimum": 0 },
                "coat": { "type": ["string", "null"], "description": "Its colour.", "enum": ["grey", "7", null] },
                "tag": { "type": "string" },
                "family": { "type": "object", "properties": children },
            },
            "required": ["name", "age"],
            "additionalProperties": false,
            "$defs": { "Tree": { "type": "object", "properties": children, "required": ["children"] } },
        })
    );
    let cat = |family| json!({ "name": "Tom", "age": 1, "coat": null, "family": { "children": [{ "children": [family] }] } });
    api.request(&client, cat(json!({ "children": [] }))).await;
    assert_says(api.refusal(&client, cat(json!({}))).await, &["family.children[0].children[0]"]);
}

#[tokio::test]
async fn a_choice_does_not_require_what_only_a_reply_has() {
    let body = json!({
        "properties": { "id": { "type": "integer", "readOnly": true }, "name": {}, "code": {} },
        "oneOf": [{ "required": ["id", "name"] }, { "required": ["code"] }],
    });
    let api = Api::new().await;
    let client = connect(api.with(&with_schemas(body, json!({})))).await;
    assert_eq!(
        api.request(&client, json!({ "body": { "name": "a" } })).await.text(),
        r#"{"name":"a"}"#
    );
    api.refusal(&client, json!({ "body": {} })).await;
}

#[tokio::test]
async fn slips_in_a_hand_written_schema_refuse_no_valid_call() {
    let document = "
swagger: 2.0
paths:
  /:
    get:
      parameters:
        - { name: month, in: query, type: String, enum: [01, 02] }
        - { name: version, in: query, type: string, enum: [1.9, 1.10] }
        - { name: size, in: query, type: integer, enum: ['1', '2'], maximum: .inf }
        - { name: tags, in: query, type: array, items: { type: string }, enum: [a, b] }
";
    assert_eq!(
        input_schema(&connect(OpenApi::text(document)).await).await["properties"],
        json!({
            "month": { "type": "string", "enum": ["01", "02"] },
            "version": { "type": "string" },
            "size": { "type": "integer" },
            "tags": { "type": "array", "items": { "type": "string" } },
        })
    );
}

#[tokio::test]
async fn references_that_multiply_or_go_far_give_a_schema_of_bounded_size() {
    let twice = |at: usize| json!({ "allOf": [to(at + 1), { "description": "Twice." }] });
    let doubling = (0..3000)
        .map(|at| (at.to_string(), json!({ "properties": { "a": twice(at), "b": twice(at) } })));
    let chain = (0..3000).map(|at| (at.to_string(), json!({ "properties": { "a": to(at + 1) } })));
    for mut schemas in [Value::from_iter(doubling), Value::from_iter(chain)] {
        schemas["3000"] = to(0);
        let builder = || OpenApi::text(with_schemas(to(0), schemas.clone()).to_string());
        assert_says(
            &builder().load().await.unwrap().warnings()[0],
            &["\"op\"", "the farthest take any value"],
        );
        let schema = input_schema(&connect(builder()).await).await;
        assert!(schema.to_string().len() < 200 << 10 && Schema::new(&schema).is_ok());
    }
}

/// Checks that the argument `value` of this schema is sent as it is if it is `good`, and is refused if it is `bad`.
async fn assert_takes(schema: Value, schemas: Value, good: &[Value], bad: &[Value]) {
    let api = Api::new().await;
    let document = with_schemas(json!({ "properties": { "value": schema } }), schemas);
    let mut warnings = warnings(api.with(&document)).await;
    warnings.retain(|it| !it.contains("only one choice of a `oneOf`"));
    assert_eq!(warnings, [""; 0]);
    let client = connect(api.with(&document)).await;
    for value in good {
        let arguments = json!({ "value": value });
        assert_eq!(api.request(&client, arguments.clone()).await.text(), arguments.to_string());
    }
    for value in bad {
        api.refusal(&client, json!({ "value": value })).await;
    }
}

fn requiring(name: &str) -> Value {
    json!({ "type": "object", "properties": { name: { "type": "integer" } }, "required": [name] })
}

#[tokio::test]
async fn a_port_of_kubernetes_is_a_number_or_a_name() {
    for schema in [
        json!({ "type": "string", "format": "int-or-string" }),
        json!({ "x-kubernetes-int-or-string": true }),
    ] {
        let (good, bad) = ([json!(8080), json!("http"), json!("8080")], [json!([])]);
        assert_takes(to("Port"), json!({ "Port": schema }), &good, &bad).await;
    }
}

#[tokio::test]
async fn a_pattern_in_the_syntax_of_another_language_means_what_it_does_there() {
    for pattern in ["/^[a-z]+$/", "/^[a-z]+$/g", r"\A[a-z]+\z"] {
        let schema = json!({ "type": "string", "pattern": pattern });
        assert_takes(schema, json!({}), &[json!("red")], &[json!("Red 1")]).await;
    }
    let path = json!({ "type": "string", "pattern": "^/a/.*" });
    assert_takes(path, json!({}), &[json!("/a/b")], &[json!("a")]).await;
}

#[tokio::test]
async fn every_part_of_an_all_of_holds() {
    let member = |name| json!({ "properties": { "size": requiring(name) } });
    assert_takes(
        json!({ "allOf": [member("width"), member("height")] }),
        json!({}),
        &[json!({ "size": { "width": 1, "height": 2 } })],
        &[json!({ "size": { "width": 1 } }), json!({ "size": { "height": 2 } })],
    )
    .await;

    let either = |first, second| json!({ "oneOf": [requiring(first), requiring(second)] });
    assert_takes(
        json!({ "allOf": [either("teeth", "blades"), either("wood", "steel")] }),
        json!({}),
        &[json!({ "teeth": 1, "steel": 1 })],
        &[json!({ "teeth": 1 }), json!({ "steel": 1 })],
    )
    .await;

    let bounds = [json!({ "minimum": 3, "maximum": 9 }), json!({ "minimum": 1, "maximum": 5 })];
    let schema = json!({ "type": "integer", "allOf": bounds });
    assert_takes(schema, json!({}), &[json!(3), json!(5)], &[json!(2), json!(6)]).await;
}

#[tokio::test]
async fn a_discriminator_chooses_the_schema_that_holds() {
    let child = |name| json!({ "allOf": [to("Tool"), requiring(name)] });
    let discriminator =
        json!({ "propertyName": "kind", "mapping": { "rake": "#/components/schemas/Rake" } });
    let parent =
        json!({ "properties": { "kind": { "type": "string" } }, "discriminator": discriminator });
    let mut listing = parent.clone();
    listing["oneOf"] = json!([to("Rake"), to("Saw")]);
    for parent in [parent, listing] {
        assert_takes(
            to("Tool"),
            json!({ "Tool": parent, "Rake": child("teeth"), "Saw": child("blades") }),
            &[json!({ "kind": "rake", "teeth": 9 }), json!({ "kind": "Saw", "blades": 1 })],
            &[json!({ "kind": "rake", "blades": 1 }), json!({ "teeth": 9 })],
        )
        .await;
    }
}

#[tokio::test]
async fn conditions_hold() {
    let schema = json!({
        "not": { "required": ["old"] },
        "if": { "required": ["card"] },
        "then": requiring("code"),
        "dependentRequired": { "street": ["town"] },
    });
    assert_takes(
        schema,
        json!({}),
        &[json!({}), json!({ "card": 1, "code": 2 })],
        &[json!({ "old": 1 }), json!({ "card": 1 }), json!({ "street": 1 })],
    )
    .await;
}

#[tokio::test]
async fn a_reference_may_name_an_anchor_or_an_id() {
    let api = Api::new().await;
    for (reference, keyword, name) in [
        ("#size", "$anchor", "size"),
        ("https://example.com/size", "$id", "https://example.com/size"),
    ] {
        let body = json!({ "properties": { "size": { "$ref": reference } } });
        let mut document = with_schemas(body, json!({ "A": { keyword: name, "type": "integer" } }));
        document["openapi"] = "3.1.0".into();
        let schema = input_schema(&connect(api.with(&document)).await).await;
        assert_eq!(schema["properties"]["size"], json!({ "type": "integer" }));
    }
}

#[tokio::test]
async fn arguments_that_differ_in_a_sign_say_which_is_which() {
    let api = Api::new().await;
    let names = ["DateSent<", "DateSent", "DateSent>", "size>=", "größe"];
    let parameters = names.map(|name| json!({ "name": name, "in": "query" }));
    let client = connect(api.with(&one("get", "/", json!({ "parameters": parameters })))).await;
    let called = |name| json!({ "description": format!("The API calls it `{name}`.") });
    assert_eq!(
        input_schema(&client).await["properties"],
        json!({
            "DateSent_lt": called("DateSent<"),
            "DateSent": {},
            "DateSent_gt": called("DateSent>"),
            "size_gte": called("size>="),
            "gr_e": called("größe"),
        })
    );
    let seen = api.request(&client, json!({ "DateSent_lt": "b", "DateSent_gt": "a" })).await;
    assert_eq!(seen.line, "GET /?DateSent%3C=b&DateSent%3E=a");
}

#[tokio::test]
async fn a_number_reaches_the_api_with_its_value_or_not_at_all() {
    let api = Api::new().await;
    let number = json!({ "type": "number" });
    let parameter = |place| json!({ "name": "n", "in": place, "type": "number" });
    let documents = [
        with_schemas(json!({ "properties": { "n": number } }), json!({})),
        swagger(one("post", "/{n}", json!({ "parameters": [parameter("path")] }))),
        swagger(one("post", "/", json!({ "parameters": [parameter("query")] }))),
        swagger(one("post", "/", json!({ "parameters": [parameter("formData")] }))),
    ];
    for document in documents {
        let client = connect(api.with(&document)).await;
        let call = async |number: &str| {
            let arguments = RawValue::from_string(format!(r#"{{"n":{number}}}"#)).unwrap();
            client.call_tool("op", arguments).await.unwrap()
        };
        for number in ["18446744073709551615", "-9007199254740993", "0.1", "1234567.89"] {
            call(number).await;
            let seen = api.take().remove(0);
            assert_says(format!("{} {}", seen.line, seen.text()), &[number]);
        }
        for number in ["12345678901234567.89", "\"12345678901234567.89\"", "18446744073709551617"] {
            assert!(call(number).await.failed() && api.take().is_empty(), "{number}");
        }
    }
}

#[tokio::test]
async fn a_number_outside_json_is_written_without_an_exponent() {
    let api = Api::new().await;
    let parameter = json!({ "name": "n", "in": "query", "schema": { "type": "number" } });
    let client = connect(api.with(&one("get", "/", json!({ "parameters": [parameter] })))).await;
    assert_eq!(api.request(&client, json!({ "n": 0.00000001 })).await.line, "GET /?n=0.00000001");
}

#[tokio::test]
async fn a_token_that_the_configuration_has_is_not_asked_of_the_model() {
    let api = Api::new().await;
    for place in ["formData", "query", "header"] {
        let token = json!({ "name": "token", "in": place, "type": "string", "required": true });
        let document = swagger(one("post", "/", json!({ "parameters": [token] })));
        for builder in [
            api.with(&document).header("token", "abc").query("token", "abc"),
            api.with(&document).header("Authorization", "Bearer abc"),
        ] {
            api.request(&connect(builder).await, json!({})).await;
        }
    }
}

#[tokio::test]
async fn a_string_that_a_generator_calls_an_object_is_a_string() {
    let api = Api::new().await;
    let schemas = json!({ "Colour": { "type": "string", "enum": ["red"] } });
    for colour in [
        json!({ "type": "object", "allOf": [to("Colour")] }),
        json!({ "type": "object", "$ref": to("Colour")["$ref"] }),
        json!({ "type": "object", "enum": ["red"] }),
    ] {
        let body = json!({ "properties": { "colour": colour }, "required": ["colour"] });
        let client = connect(api.with(&with_schemas(body, schemas.clone()))).await;
        api.request(&client, json!({ "colour": "red" })).await;
        api.refusal(&client, json!({ "colour": "blue" })).await;
    }
}

#[tokio::test]
async fn a_brace_that_is_no_count_stands_for_itself_in_a_pattern() {
    let api = Api::new().await;
    let body = json!({ "properties": { "id": { "type": "string", "pattern": r"^{\p{L}{2,}}$" } } });
    let client = connect(api.with(&with_schemas(body, json!({})))).await;
    api.request(&client, json!({ "id": "{ab}" })).await;
    api.refusal(&client, json!({ "id": "ab" })).await;
}

#[tokio::test]
async fn choices_get_the_values_of_a_discriminator_that_they_inherit() {
    let api = Api::new().await;
    let child = |member: &str| json!({ "allOf": [to("Pet"), { "properties": { member: {} } }] });
    let schemas = json!({
        "Pet": { "properties": { "kind": { "type": "string" } }, "discriminator": { "propertyName": "kind" } },
        "Cat": child("hunts"),
        "Dog": child("barks"),
    });
    let document = with_schemas(json!({ "oneOf": [to("Cat"), to("Dog")] }), schemas);
    let client = connect(api.with(&document)).await;
    api.request(&client, json!({ "body": { "kind": "Dog", "barks": true } })).await;
    api.refusal(&client, json!({ "body": { "kind": "dogs", "barks": true } })).await;
}

#[tokio::test]
async fn a_type_that_none_of_its_choices_has_refuses_no_value() {
    let api = Api::new().await;
    let region = json!({ "type": "object", "oneOf": [{ "type": "string", "enum": ["EU"] }, { "enum": ["US"] }] });
    let document = with_schemas(json!({ "properties": { "region": region } }), json!({}));
    assert_says(&warnings(api.with(&document)).await[0], &["contradict each other"]);
    let client = connect(api.with(&document)).await;
    assert_eq!(api.request(&client, json!({ "region": "US" })).await.text(), r#"{"region":"US"}"#);
    api.refusal(&client, json!({ "region": "Moon" })).await;
}

#[tokio::test]
async fn the_only_member_of_a_body_that_must_have_one_is_required() {
    let body = json!({ "properties": { "size": {} }, "minProperties": 1 });
    let client = connect(OpenApi::text(with_schemas(body, json!({})).to_string())).await;
    assert_eq!(input_schema(&client).await["required"], json!(["size"]));
}
