use mcplane::prelude::*;

#[tool]
async fn whoami(caller: &Caller) -> String {
    caller.subject().to_owned()
}

fn main() {}
