//! Subscriptions to changes.

use super::JsonObject;

object! {
    /// The changes that a subscription wants.
    #[derive(Default)]
    pub struct SubscriptionFilter {
        optional {
            /// Changes to the list of tools.
            tools_list_changed: bool,
            /// Changes to the list of prompts.
            prompts_list_changed: bool,
            /// Changes to the list of resources.
            resources_list_changed: bool,
            /// Changes to the contents of these resources.
            resource_subscriptions: Vec<String>,
        }
    }

    /// The parameters of `subscriptions/listen`, and of its acknowledgement.
    pub struct ListenParams {
        required {
            /// What is wanted, or what was granted.
            notifications: SubscriptionFilter,
        }
        optional {
            /// Metadata.
            #[serde(rename = "_meta")]
            meta: JsonObject,
        }
    }
}

/// Something that changed on a server.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Change {
    /// The list of tools.
    Tools,
    /// The list of prompts.
    Prompts,
    /// The list of resources or templates.
    Resources,
    /// The contents of the resource with this URI.
    Resource(String),
}

impl SubscriptionFilter {
    /// The changes that the filter asks for.
    pub fn changes(&self) -> impl Iterator<Item = Change> {
        let lists = [
            (self.tools_list_changed, Change::Tools),
            (self.prompts_list_changed, Change::Prompts),
            (self.resources_list_changed, Change::Resources),
        ];
        let lists = lists.into_iter().filter(|(on, _)| *on == Some(true)).map(|(_, list)| list);
        lists.chain(self.resource_subscriptions.iter().flatten().cloned().map(Change::Resource))
    }
}

impl FromIterator<Change> for SubscriptionFilter {
    fn from_iter<I: IntoIterator<Item = Change>>(changes: I) -> Self {
        let mut filter = Self::new();
        for change in changes {
            match change {
                Change::Tools => filter.tools_list_changed = Some(true),
                Change::Prompts => filter.prompts_list_changed = Some(true),
                Change::Resources => filter.resources_list_changed = Some(true),
                Change::Resource(uri) => {
                    filter.resource_subscriptions.get_or_insert_default().push(uri);
                }
            }
        }
        filter
    }
}
