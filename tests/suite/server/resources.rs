//! Resources and templates.

use mcplane::{
    Era, Limits, Route,
    prelude::*,
    protocol::{
        CacheScope, CompleteParams, PartialArgument, Reference, Resource, ResourceTemplate,
    },
    testing,
};
use mcplane_tests::sampler;
use serde_json::json;

use crate::{assert_says, serving};

#[resource("file://{+path}")]
async fn file(path: String) -> String {
    format!("file {path}")
}

#[resource("file://home/{user}/{name}.txt", list = texts)]
fn text(user: String, name: String) -> String {
    format!("text {user} {name}")
}

#[resource("file://home/root/motd.txt")]
async fn motd() -> Json<[u8; 1]> {
    Json([1])
}

#[resource("find://{kind}{?limit,exact}")]
async fn find(kind: String, limit: Option<u8>, #[serde(default)] exact: bool) -> String {
    format!("{kind} {limit:?} {exact}")
}

async fn texts(_: Context) -> Result<Vec<Resource>> {
    Ok((0..5).map(|n| Resource::new(format!("file://home/a/{n}.txt"), n.to_string())).collect())
}

fn files() -> mcplane::ServerBuilder {
    serving(routes![file, text, motd, find])
}

#[tokio::test]
async fn the_most_specific_route_serves_and_variables_are_decoded_once() {
    testing::both_eras(files, async |client, _| {
        for (uri, expected) in [
            ("file://home/root/motd.txt", "[1]"),
            ("file://home/a%2Fb/v1.2%2541.txt", "text a/b v1.2%41"),
            ("file://home/a/b/c.txt", "file home/a/b/c.txt"),
            ("file://%EA%B3%A0 객", "file 고 객"),
            ("find://7", "7 None false"),
            ("find://a?exact=true&limit=03", "a Some(3) true"),
        ] {
            let result = client.read_resource(uri).await.unwrap();
            assert_eq!((result.text().as_str(), result.contents[0].uri.as_str()), (expected, uri));
        }
        assert_says(
            client.read_resource("find://a?limit=x").await.unwrap_err(),
            &["`limit`: expected integer", "-32602"],
        );
        assert_says(
            client.read_resource(&"file://a".repeat(2000)).await.unwrap_err(),
            &["8192 bytes"],
        );
    })
    .await;
}

#[tokio::test]
async fn a_missing_resource_is_the_error_of_its_era() {
    let server = sampler::server().build().unwrap();
    for (era, code) in [(Era::Modern, -32602), (Era::Legacy, -32002)] {
        let (client, _) = testing::connect(&server, era).await;
        for uri in ["note://chess/100", "note://chess/1/more", "other://x"] {
            let Err(mcplane::client::ClientError::Rpc(error)) = client.read_resource(uri).await
            else {
                panic!("{uri}")
            };
            assert_eq!((error.code, error.data), (code, Some(json!({ "uri": uri }))));
        }
    }
}

#[tokio::test]
async fn contents_carry_their_type_and_cache_hint() {
    let (client, _) = testing::connect(&sampler::server().build().unwrap(), Era::Modern).await;
    let (readme, logo) = (
        client.read_resource("doc://readme").await.unwrap(),
        client.read_resource("doc://logo").await.unwrap(),
    );
    assert_eq!((readme.ttl_ms, readme.cache_scope), (Some(60_000), Some(CacheScope::PUBLIC)));
    assert_eq!((logo.ttl_ms, logo.cache_scope), (Some(0), Some(CacheScope::PRIVATE)));
    assert_eq!(logo.contents[0].mime_type.as_deref(), Some("image/png"));
    assert_eq!(logo.contents[0].bytes().unwrap(), [0, 159, 146, 150]);
}

#[tokio::test]
async fn instances_follow_the_fixed_resources_across_pages() {
    testing::both_eras(
        || files().limits(Limits::default().page_size(2)),
        async |client, _| {
            let resources = client.list_resources().await.unwrap();
            assert!(
                resources
                    .iter()
                    .map(|resource| &resource.name)
                    .eq(["motd", "0", "1", "2", "3", "4"])
            );
            assert_eq!(resources[0].mime_type.as_deref(), Some("application/json"));
            assert_eq!(resources[5].mime_type.as_deref(), Some("text/plain"));
            assert!(
                client
                    .list_resource_templates()
                    .await
                    .unwrap()
                    .iter()
                    .map(|t| &t.name)
                    .eq(["file", "text", "find"])
            );
        },
    )
    .await;
}

#[tokio::test]
async fn an_enum_variable_completes_itself() {
    testing::both_eras(sampler::server, async |client, _| {
        let params = CompleteParams::new(
            Reference::template("note://{hobby}/{id}"),
            PartialArgument::new("hobby", "R"),
        );
        assert_eq!(client.complete(params).await.unwrap().values, ["rowing"]);
    })
    .await;
}

#[test]
fn a_template_built_at_run_time_is_checked_against_its_handler() {
    #[derive(Deserialize, JsonSchema)]
    struct Id {
        id: String,
    }
    let build = |template: &str| {
        let route = Route::template(ResourceTemplate::new(template, "t"), async |_, Id { id }| id);
        serving(route).build().unwrap_err()
    };
    assert_says(build("a://{id}/{other}"), &["no argument for the variable `other`"]);
    assert_says(build("a://fixed"), &["no variable for the argument `id`"]);
    assert_says(build("a://{id"), &["has no `}`"]);
}
