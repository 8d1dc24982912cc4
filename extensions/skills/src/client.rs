//! Lists a server's skills, and reads their files with verification.

use mcplane_client::{Client, ClientError, Listing};
use mcplane_core::{
    json::quote,
    types::{Resource, ResourceContents},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{EXTENSION, Skill, SkillError, method, skill::MAIN_FILE};

/// The Skills extension, as methods of a [`Client`].
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::skills::ClientExt;
/// # let text = "---\nname: refunds\ndescription: Use for refunds.\n---\nBe kind.";
/// # let files = [("refunds/SKILL.md", text.as_bytes()), ("refunds/limits.md", "$50".as_bytes())];
/// # let skills = mcplane::skills::Skills::new().embedded(files);
/// # let server = mcplane::Server::builder("shop", "1.0.0").mount(skills).build()?;
/// # let (client, _) = mcplane::testing::connect(&server, mcplane::Era::Modern).await;
///
/// let skills = client.list_skills().await?;
/// let refunds = skills.iter().find(|skill| skill.name() == "refunds").unwrap();
/// assert!(client.read_skill(refunds).await?.ends_with("Be kind."));
/// assert_eq!(client.read_skill_file(refunds, "limits.md").await?.text.as_deref(), Some("$50"));
/// # Ok(()) }
/// ```
pub trait ClientExt: sealed::Sealed {
    /// Lists the skills, and reads none of their files. A server without the extension has none.
    fn list_skills(&self) -> impl Future<Output = Result<Listing<Skill>, ClientError>> + Send;

    /// Gets the present entry of the skill whose `SKILL.md` is at `uri`, whether or not it is listed.
    fn get_skill(&self, uri: &str) -> impl Future<Output = Result<Skill, ClientError>> + Send;

    /// Reads a skill's `SKILL.md`, and [verifies](Skill::verify) it.
    fn read_skill(&self, skill: &Skill) -> impl Future<Output = Result<String, SkillError>> + Send;

    /// Reads a file of a skill by its path, such as `references/limits.md`, and verifies it.
    fn read_skill_file(
        &self,
        skill: &Skill,
        path: &str,
    ) -> impl Future<Output = Result<ResourceContents, SkillError>> + Send;

    /// Lists what the folder `uri` holds. A folder inside it has the media type `inode/directory`.
    fn read_directory(
        &self,
        uri: &str,
    ) -> impl Future<Output = Result<Listing<Resource>, ClientError>> + Send;
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for mcplane_client::Client {}
}

fn settings(client: &Client) -> Option<&Value> {
    client.capabilities().extensions.as_ref()?.get(EXTENSION)
}

impl ClientExt for Client {
    async fn list_skills(&self) -> Result<Listing<Skill>, ClientError> {
        match settings(self) {
            Some(_) => self.list(method::LIST, (), "skills", "uri").await,
            None => Ok(Listing::default()),
        }
    }

    async fn get_skill(&self, uri: &str) -> Result<Skill, ClientError> {
        #[derive(Deserialize)]
        struct Found {
            skill: Skill,
        }
        settings(self)
            .ok_or_else(|| ClientError::Protocol("the server offers no skills".into()))?;
        let Found { skill } = self.request(method::GET, json!({ "uri": uri })).await?;
        let other =
            || ClientError::Protocol(format!("the server gave another skill than {}", quote(uri)));
        (skill.uri() == uri).then_some(skill).ok_or_else(other)
    }

    async fn read_skill(&self, skill: &Skill) -> Result<String, SkillError> {
        Ok(self.read_skill_file(skill, MAIN_FILE).await?.text.unwrap_or_default())
    }

    async fn read_skill_file(
        &self,
        skill: &Skill,
        path: &str,
    ) -> Result<ResourceContents, SkillError> {
        let uri = skill.uri_of(path)?;
        // A copy that was kept of an older version would fail against a fresh entry too.
        skill.verify(&uri, self.read_resource(&uri).await?).inspect_err(|_| self.clear_cache())
    }

    async fn read_directory(&self, uri: &str) -> Result<Listing<Resource>, ClientError> {
        if settings(self).is_none_or(|settings| settings["directoryRead"] != true) {
            return Err(ClientError::Protocol(
                "the server does not offer to read directories".into(),
            ));
        }
        self.list(method::READ_DIRECTORY, json!({ "uri": uri }), "resources", "uri").await
    }
}
