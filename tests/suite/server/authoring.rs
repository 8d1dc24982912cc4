//! What authors write with forms, closures, macros and their own errors works as they expect.

use std::sync::{Arc, Mutex};

use chrono::NaiveDate;
use mcplane::{
    Era, Route,
    prelude::*,
    protocol::{CompleteParams, PartialArgument, Reference, Resource, Tool},
    testing,
};
use serde_json::json;

use crate::{assert_says, serving};

#[derive(Form)]
struct Trip {
    leaves: NaiveDate,
    returns: Option<NaiveDate>,
    #[schemars(email)]
    contact: String,
}

#[tool]
async fn book(ctx: Context) -> Result<String> {
    let trip = ctx.elicit::<Trip>("When?").await?.accepted().ok_or_else(|| Error::tool("No."))?;
    Ok(format!("{} {:?} {}", trip.leaves, trip.returns, trip.contact))
}

#[tokio::test]
async fn a_form_carries_formats_and_an_unfit_answer_is_asked_for_again_with_the_reason() {
    testing::both_eras(
        || serving(routes![book]),
        async |client, user| {
            user.fill(json!({ "leaves": "soon", "contact": "nobody" }))
                .fill(json!({ "leaves": "2027-02-01" }));
            user.fill(json!({ "leaves": "2027-02-01", "contact": "ops@example.com" }));
            assert_eq!(
                client.call::<String>("book", ()).await.unwrap(),
                "2027-02-01 None ops@example.com"
            );
            let questions = user.questions();
            let formats = questions[0].fields().map(|(_, field)| field["format"].clone());
            assert_eq!(Vec::from_iter(formats), ["date", "date", "email"]);
            assert_says(
                &questions[1].message,
                &["When?", "`leaves`: expected a date", "`contact`: expected an email"],
            );
            assert_eq!(
                questions[2].message,
                "When?\n\nThe last answer could not be used:\n- `contact`: missing; expected an email address such as name@example.com"
            );
        },
    )
    .await;
}

#[derive(Debug, thiserror::Error)]
enum TrackerError {
    #[error("no issue {0}")]
    NoIssue(u32),
    #[error("disk 7 is full")]
    DiskFull,
}

fn lookup(id: u32) -> Result<String, TrackerError> {
    Err(if id == 3 { TrackerError::NoIssue(id) } else { TrackerError::DiskFull })
}

#[tool(task)]
async fn by_tool(id: u32) -> Result<String> {
    Ok(lookup(id)?)
}

#[resource("issue://{id}")]
async fn by_resource(id: u32) -> Result<String, TrackerError> {
    lookup(id)
}

#[prompt]
async fn by_prompt(id: u32) -> anyhow::Result<String> {
    anyhow::Context::context(lookup(id), "looking")
}

#[tokio::test]
async fn one_place_maps_an_error_type_for_every_kind_of_route() {
    let mapping = || {
        serving(routes![by_tool, by_resource, by_prompt]).map_error(|error: &TrackerError| {
            match error {
                TrackerError::NoIssue(_) => Error::not_found(error.to_string()),
                TrackerError::DiskFull => Error::internal(error.to_string()),
            }
        })
    };
    for masks in [false, true] {
        testing::both_eras(
            || if masks { mapping().mask_errors() } else { mapping() },
            async |client, _| {
                for (id, phrase) in [(3, "no issue 3"), (4, "Internal error")] {
                    for text in [
                        client.call_tool("by_tool", json!({ "id": id })).await.unwrap().text(),
                        client
                            .read_resource(&format!("issue://{id}"))
                            .await
                            .unwrap_err()
                            .to_string(),
                        client
                            .get_prompt("by_prompt", json!({ "id": id }))
                            .await
                            .unwrap_err()
                            .to_string(),
                    ] {
                        assert!(text.contains(phrase) && !text.contains("disk"), "{text}");
                    }
                }
            },
        )
        .await;
    }
}

struct Names(Vec<&'static str>);

async fn names(names: &Names, typed: String) -> Result<Vec<String>> {
    Ok(names.0.iter().filter(|name| name.starts_with(&typed)).map(ToString::to_string).collect())
}

async fn people(ctx: &Context, names: &Names) -> anyhow::Result<Vec<Resource>> {
    Ok(names
        .0
        .iter()
        .map(|name| Resource::new(format!("person://{name}"), ctx.request().method()))
        .collect())
}

#[resource("person://{name}", list = people, meta = json!({ "com.example/kind": "person" }))]
async fn person(#[param(complete = names)] name: String) -> String {
    name
}

#[tool]
async fn walk(ctx: Context, items: Vec<u8>) {
    for (index, _) in items.iter().enumerate() {
        ctx.progress(index, items.len()).await;
    }
    ctx.progress_with(items.len() as u64, 2_i64, "done").await;
}

#[tokio::test]
async fn the_short_forms_compile_and_work() {
    let server = || {
        let region = String::from("eu");
        let region = Route::tool(Tool::named("region"), async move |_, ()| region);
        serving(routes![person, walk]).mount(region).state(Names(vec!["ada", "bo"]))
    };
    testing::both_eras(server, async |client, _| {
        assert_eq!(client.list_resources().await.unwrap()[1].uri, "person://bo");
        assert_eq!(
            json!(client.list_resource_templates().await.unwrap()[0].meta),
            json!({ "com.example/kind": "person" })
        );
        let params = CompleteParams::new(
            Reference::template("person://{name}"),
            PartialArgument::new("name", "a"),
        );
        assert_eq!(client.complete(params).await.unwrap().values, ["ada"]);
        for _ in 0..2 {
            assert_eq!(client.call::<String>("region", ()).await.unwrap(), "eu");
        }
        let (seen, reports) = std::sync::mpsc::channel();
        client
            .call_tool("walk", json!({ "items": [1, 2] }))
            .on_progress(move |it| seen.send((it.progress, it.total)).unwrap())
            .await
            .unwrap();
        assert_eq!(
            Vec::from_iter(reports.try_iter()),
            [0.0, 1.0, 2.0].map(|done| (done, Some(2.0)))
        );
    })
    .await;

    #[tool(meta = json!([1]))]
    async fn odd() {}
    assert_says(
        serving(routes![person, odd]).build().unwrap_err(),
        &["needs state of type", "Names", "tool `odd`: its `meta` must be a JSON object"],
    );
}

/// A router with type parameters, and every kind of function that one may have.
struct Shelf<T>(Mutex<Vec<T>>);

#[mcplane::router]
impl<T: From<u8> + ToString> Shelf<T>
where
    T: Send + 'static,
{
    #[tool]
    fn put(&self, item: u8, names: &Names) -> usize {
        self.0.lock().unwrap().push(item.into());
        names.0.len()
    }

    #[tool]
    async fn shares(self: Arc<Self>) -> bool {
        Arc::strong_count(&self) > 1
    }

    #[tool]
    async fn about() -> &'static str {
        "a shelf"
    }

    #[cfg(false)]
    #[tool]
    async fn never(&self, what: Missing) {}

    #[prompt]
    async fn pick(#[param(complete = Self::items)] item: String) -> String {
        item
    }

    async fn items(&self) -> Vec<String> {
        self.0.lock().unwrap().iter().map(T::to_string).collect()
    }
}

#[tokio::test]
async fn two_values_of_one_router_keep_their_own_state() {
    let (kept, other) =
        (Arc::new(Shelf::<u32>(Mutex::default())), Shelf::<u32>(Mutex::new(vec![9])));
    let routes = Router::new().nest("a", kept.to_router()).nest("b", other.into_router());
    let (client, _) =
        testing::connect(&serving(routes).state(Names(vec!["ada"])).build().unwrap(), Era::Modern)
            .await;
    assert_eq!(client.list_tools().await.unwrap().len(), 6);
    assert_eq!(client.call::<usize>("a_put", json!({ "item": 4 })).await.unwrap(), 1);
    assert!(client.call::<bool>("b_shares", ()).await.unwrap());
    assert_eq!(client.call::<String>("b_about", ()).await.unwrap(), "a shelf");
    assert_eq!(*kept.0.lock().unwrap(), [4]);
    for (prompt, items) in [("a_pick", ["4"]), ("b_pick", ["9"])] {
        let params =
            CompleteParams::new(Reference::prompt(prompt), PartialArgument::new("item", ""));
        assert_eq!(client.complete(params).await.unwrap().values, items);
    }
}

macro_rules! counter {
    ($name:literal, $doc:literal, $only_reads:expr) => {
        #[doc = $doc]
        #[tool(name = $name, read_only = $only_reads)]
        async fn counted() {}
    };
}

counter!("count-rows", "Counts the rows.", true);

#[tokio::test]
async fn a_macro_of_the_author_may_pass_on_options_and_a_description() {
    let (client, _) =
        testing::connect(&serving(routes![counted]).build().unwrap(), Era::Modern).await;
    let tool = json!(client.list_tools().await.unwrap()[0]);
    assert_eq!(tool["name"], "count-rows");
    assert_eq!(tool["description"], "Counts the rows.");
    assert_eq!(tool["annotations"]["readOnlyHint"], true);
}
