use mcplane::prelude::*;

struct Contact;

#[tool]
async fn ask(ctx: Context) {
    let _ = ctx.elicit::<Contact>("Who?");
}

fn main() {}
