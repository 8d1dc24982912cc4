//! Which tools a document gives.

use std::fs;

use mcplane::{
    openapi::{OpenApi, Operations},
    source::Schema,
};
use mcplane_tests::peers;
use serde_json::{Value, json};

use super::{Api, connect, input_schema, names, one};
use crate::{assert_says, client, join, serving};

const SHOP: &str = "
openapi: 3.1.0
servers: [{ url: 'https://shop.example.com' }]
paths:
  /pets:
    get: { operationId: pets/list, tags: [Pets], summary: List pets, description: 'Oldest     first.' }
    post: { operationId: add, tags: [Pets], deprecated: true }
  /pets/{id}:
    put: { tags: [Pets] }
    delete: { operationId: add, tags: [Admin] }
  /orders:
    patch: { operationId: pets_list }
";

#[tokio::test]
async fn tools_have_unique_names_that_depend_on_neither_order_nor_choice() {
    let tools = connect(OpenApi::text(SHOP)).await.list_tools().await.unwrap();
    let seen = tools.iter().map(|it| {
        json!([it.name, it.description, it.annotations, it.meta.as_ref().unwrap()["mcplane/http"]])
    });
    let writes = |idempotent| json!({ "readOnlyHint": false, "destructiveHint": true, "idempotentHint": idempotent });
    assert_eq!(
        seen.collect::<Value>(),
        json!([
            ["pets_list_6b016532", "List pets\n\nOldest first.", { "readOnlyHint": true }, "GET https://shop.example.com/pets"],
            ["add_9d422ab3", "Deprecated. POST /pets", { "readOnlyHint": false }, "POST https://shop.example.com/pets"],
            ["put_pets_by_id", "PUT /pets/{id}", writes(true), "PUT https://shop.example.com/pets/{id}"],
            ["add_ee2e47a5", "DELETE /pets/{id}", writes(true), "DELETE https://shop.example.com/pets/{id}"],
            ["pets_list", "PATCH /orders", writes(false), "PATCH https://shop.example.com/orders"],
        ])
    );
    assert_eq!(
        names(OpenApi::text(SHOP).include(Operations::new().tag("admin"))).await,
        ["add_ee2e47a5"]
    );
    let long = one("get", "/", json!({}))
        .to_string()
        .replace("\"op\"", &format!("\"{}\"", "a".repeat(65)));
    assert_eq!(names(OpenApi::text(long)).await[0].len(), 64);
}

#[tokio::test]
async fn operations_are_chosen_renamed_and_described() {
    let (shop, all) = (|| OpenApi::text(SHOP), Operations::new);
    let chosen =
        shop().include(all().tag("Pets").method("get").method("PUT")).include(all().path("/ord*"));
    let chosen = chosen
        .exclude(all().name("put_*"))
        .rename("pets/list", "list")
        .describe("pets_list", "Edits.");
    let tools = connect(chosen).await.list_tools().await.unwrap();
    assert_eq!(Vec::from_iter(tools.iter().map(|it| &*it.name)), ["list", "pets_list"]);
    assert_eq!(tools[1].description.as_deref(), Some("Edits."));

    let client = connect(shop().exclude(all().path("/orders"))).await;
    assert!(client.call_tool("pets_list", ()).await.is_err());
    for (builder, cause) in [
        (
            shop().exclude(all().tag("Admn")),
            "no operation has the tag \"Admn\". Did you mean \"Admin\"?",
        ),
        (shop().exclude(all().method("DELET")), "the method \"DELET\""),
        (shop().exclude(all().tag("Admin").method("TRACE")), "a filter for each"),
        (shop().describe("pets_lst", ""), "Did you mean \"pets_list\"?"),
        (shop().rename("pets_list", "a b"), "cannot be a tool's name"),
        (shop().rename("pets_list", "put_pets_by_id"), "would both be called"),
        (shop().base_url("shop.example.com"), "must begin with https://"),
        (shop().header("X-Key", "a\nb"), "the header \"X-Key\""),
    ] {
        assert_says(builder.load().await.unwrap_err(), &[cause]);
    }
}

#[tokio::test]
async fn a_file_that_is_no_such_document_gets_an_error_with_its_line() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("api.yaml");
    let bomb = (1..12).fold("a0: &a0 [x, x]\n".to_owned(), |text, at| {
        text + &format!("a{at}: &a{at} [{}]\n", vec![format!("*a{}", at - 1); 9].join(", "))
    });
    for (text, expected) in [
        (&b""[..], "api.yaml:1: it is empty"),
        (b"{\n \"openapi\": \"3.0.0\",\n \"paths\": {,}\n}", "api.yaml:3: it is not JSON"),
        (b"openapi: 3.0.0\npaths:\n  /a: {}\n  /a: {}\n", "api.yaml:4: it is not YAML"),
        (b"openapi: 3.0.0\ninfo: caf\xe9\n", "api.yaml:2: it is not UTF-8"),
        (b"<!doctype html>", "api.yaml:1: it is HTML"),
        (b"name: shop\n", "api.yaml:1: it is not an OpenAPI document"),
        (b"[1]", "api.yaml:1: it is not an OpenAPI document"),
        (b"# old\nswagger: '1.2'\n", "api.yaml:2: `swagger` is \"1.2\""),
        (
            b"openapi: 3.0.0\ninfo:\n  paths: x\npaths: []\n",
            "api.yaml:4: `paths` must be an object",
        ),
        (bomb.as_bytes(), "it is not YAML"),
    ] {
        fs::write(&path, text).unwrap();
        assert_says(OpenApi::file(&path).load().await.unwrap_err(), &[expected]);
    }
    assert_says(
        OpenApi::file("gone.yaml").load().await.unwrap_err(),
        &["gone.yaml: it cannot be read"],
    );
    let utf16 = format!("\u{feff}{}", SHOP.replace('\n', "\r\n"));
    fs::write(&path, Vec::from_iter(utf16.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
    assert_eq!(names(OpenApi::file(&path)).await, names(OpenApi::text(SHOP)).await);
}

#[tokio::test]
async fn a_bound_of_more_than_64_bits_means_the_same_in_yaml_as_in_json() {
    for bound in ["18446744073709552000", "-9223372036854776000", &"9".repeat(308)] {
        let document = format!(
            r#""openapi": "3.0.3",
            "paths": {{ "/": {{ "get": {{ "parameters": [{{ "in": "query", "name": "a", "schema": {{ "maximum": {bound} }} }}] }} }} }}"#
        );
        let yaml = format!("---\n{{ {document} }}");
        for text in [format!("{{ {document} }}"), yaml] {
            let schema = input_schema(&connect(OpenApi::text(text)).await).await;
            assert_eq!(schema["properties"]["a"]["maximum"], bound.parse::<f64>().unwrap());
        }
    }
}

#[tokio::test]
async fn a_large_document_is_paged_and_searched_beside_an_authors_own_tools() {
    /// Says hello.
    #[mcplane::tool]
    async fn hello() {}

    let api = Api::new().await;
    let mut document = one("get", "/invoices", json!({ "summary": "List unpaid invoices" }));
    (0..3000).for_each(|at| document["paths"][format!("/things/{at}")] = json!({ "get": {} }));
    let loaded = api.with(&document).load().await.unwrap();
    let routes = || mcplane::routes![hello].nest("shop", loaded.clone());
    let plain = join(client(), &serving(routes()).build().unwrap()).await;
    assert_eq!(plain.list_tools().await.unwrap().len(), 3002);

    let searched =
        join(client(), &serving(mcplane::search::Search::new().over(routes())).build().unwrap())
            .await;
    let hits: Value =
        searched.call("search_tools", json!({ "query": "unpaid invoice" })).await.unwrap();
    searched.call::<()>("call_tool", json!({ "name": hits["tools"][0]["name"] })).await.unwrap();
    assert_eq!(api.take()[0].line, "GET /invoices");
}

/// Each operation becomes a tool whose schema the `jsonschema` crate takes, and the YAML of a document loads too.
#[tokio::test]
#[ignore = "needs the example documents that .ci/peers installs"]
async fn all_of_readmes_example_documents_load() {
    let methods = ["get", "put", "post", "delete", "options", "head", "patch"];
    let mut counts = Vec::new();
    for format in ["json", "yaml"] {
        let files = peers::sample_documents(format);
        for path in &files {
            let loaded = OpenApi::file(path).load().await.unwrap();
            // A few show schemas that contradict themselves.
            let is_due = |it: &str| !it.contains("left out") || it.contains("no value fits");
            assert!(loaded.warnings().iter().all(|it| is_due(it)), "{:#?}", loaded.warnings());
            let left_out =
                loaded.warnings().iter().filter(|it| it.contains(") is left out")).count();
            let tools =
                join(client(), &serving(loaded).build().unwrap()).await.list_tools().await.unwrap();
            for schema in tools.iter().map(|tool| Value::from(tool.input_schema.clone())) {
                assert!(
                    jsonschema::validator_for(&schema).is_ok() && Schema::new(&schema).is_ok(),
                    "{path:?}: {schema}"
                );
            }
            if format == "json" {
                let document: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
                let paths = document["paths"].as_object().into_iter().flat_map(|all| all.values());
                let own =
                    paths.flat_map(|it| methods.iter().filter_map(move |method| it.get(method)));
                assert!(tools.len() + left_out >= own.count(), "{path:?}");
            }
        }
        counts.push(files.len());
    }
    assert!(counts[0] == 60 && counts[1] > 50, "{counts:?}");
}
