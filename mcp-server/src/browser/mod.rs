//! Asks the user on a page in their browser, when the host cannot ask.
//!
//! An approval must reach a person by a way that the model cannot operate, so the address of a page
//! goes only to the system's opener. It is in no message and no log.
//!
//! `site` serves the pages, `page` writes one and reads its answer, and `opener` starts the browser.
//! `waiting` keeps a call whose page is open, so that it outlasts a host's patience.
//! `link` asks a caller who comes over HTTP, on a page for which they must log in.

pub(crate) mod field;
#[cfg(feature = "login")]
pub(crate) mod link;
pub(crate) mod opener;
pub(crate) mod page;
mod site;
#[cfg(target_os = "linux")]
mod socket_owner;
mod waiting;

use std::time::Duration;

use mcplane_core::{
    json::RawObject,
    meta,
    types::{ClientCapabilities, ElicitParams, InputRequest, RpcError},
    wire,
};
use tokio::sync::OnceCell;

use self::{page::Page, site::Site, waiting::WaitingCalls};
use crate::{
    Error, Request, Result, Server,
    asking::{Suspension, Turn},
    request::ConnectionId,
};

/// How many pages may be open, and how many calls may wait for one or keep a result.
const MOST_PAGES: usize = 32;

#[derive(Default)]
pub(crate) struct Browser {
    /// It starts to listen at the first question.
    site: OnceCell<Site>,
    pub calls: WaitingCalls,
}

/// The browser of `server`, if the user behind `request` can be asked in it.
pub(crate) fn of<'a>(server: &'a Server, request: &Request) -> Option<&'a Browser> {
    let is_local = matches!(
        request.call.protocol.connection,
        Some(ConnectionId::Stdio | ConnectionId::Local(_))
    );
    server.shared().browser.as_ref().filter(|_| is_local)
}

/// Whether the caller lets a page be opened. A gateway does not if its own caller is elsewhere.
pub(crate) fn is_allowed(request: &Request) -> bool {
    request.meta(meta::ASK_IN_BROWSER).is_none_or(|allowed| allowed != false)
}

fn fits_client(question: &InputRequest, request: &Request) -> bool {
    let client = &*request.capabilities_in_passing();
    wire::input_request(&mut question.clone(), "", request.revision(), client).is_ok()
}

/// The confirmation or form that `question` is, if the client cannot show it.
fn for_page<'a>(question: &'a InputRequest, request: &Request) -> Option<&'a ElicitParams> {
    match question {
        InputRequest::Elicit(form) if !form.is_url() && !fits_client(question, request) => {
            Some(form)
        }
        _ => None,
    }
}

/// Whether a round has questions for a page, and the client can take all of its others.
pub(crate) fn is_needed(asking: &Suspension, request: &Request) -> bool {
    let mut unfit = asking.questions.values().filter(|it| !fits_client(it, request)).peekable();
    unfit.peek().is_some() && unfit.all(|it| for_page(it, request).is_some()) && is_allowed(request)
}

impl Browser {
    /// Puts a round's confirmations and forms to the user, one page after the other.
    pub async fn ask(
        &self,
        server: &Server,
        request: &Request,
        mut asking: Suspension,
    ) -> Result<Box<Turn>> {
        let forms = asking.questions.iter().filter_map(|(key, question)| {
            Some((key.clone(), for_page(question, request)?.clone()))
        });
        let forms: Vec<_> = forms.collect();
        let answers = async {
            tokio::select! {
                answers = self.answers(server, request, forms) => Ok(answers),
                () = input_ends(request) => Err("The host has closed the connection".to_owned()),
            }
        };
        let waited = asking.wait(server.shared().limits.input_time, answers).await;
        let cause = match waited.map_err(Error::tool)?.transpose() {
            Ok(answers) => return Ok(asking.answered(answers)),
            Err(cause) => cause,
        };
        let message = asking.unanswered(&format!(
            "This request needs form elicitation, which the client does not support, and the user \
             cannot be asked in a browser, because {cause}"
        ));
        asking.failed(&message).ok_or_else(|| {
            if request.call.protocol.holds_all_rounds {
                return Error::tool(message);
            }
            RpcError::missing_capability(message, &ClientCapabilities::new().with_forms()).into()
        })
    }

    /// The answers to `forms`, as the JSON text of an object, or why no page reached the user.
    async fn answers(
        &self,
        server: &Server,
        request: &Request,
        forms: Vec<(String, ElicitParams)>,
    ) -> Result<String, String> {
        let site = self
            .site
            .get_or_try_init(Site::start)
            .await
            .map_err(|error| format!("the server cannot listen on loopback: {error}"))?;
        let mut answers = RawObject::default();
        for (key, form) in forms {
            let page = Page::new(&server.shared().info, page::context(request), form)?;
            let answer = site.show(page).await?;
            answers.set(&key, serde_json::json!(answer));
        }
        Ok(answers.to_string())
    }
}

/// Resolves soon after the host has closed standard input, so that no page holds up the exit.
async fn input_ends(request: &Request) {
    while request.call.peer.pending().closed().is_none() {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
