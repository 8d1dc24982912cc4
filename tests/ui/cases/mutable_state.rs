use mcplane::prelude::*;

struct Counter(u32);

#[tool]
async fn bump(counter: &mut Counter) {
    counter.0 += 1;
}

fn main() {}
