use retry_runtime::Classify;

#[derive(Classify)]
pub enum Misspelt {
    #[retry(transeint)]
    Busy,
}

#[derive(Classify)]
#[retry(transient, permanent)]
pub struct Both;

#[derive(Classify)]
#[retry]
pub struct Empty;

#[derive(Classify)]
pub struct OnField(#[retry(transient)] std::io::Error);

#[derive(Classify)]
pub union Union {
    code: u32,
}

fn main() {}
