//! What fetched content is for.

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Purpose {
    Search,
    AiInput,
    AiTrain,
}

pub const PURPOSES: &[(&str, Purpose)] = &[
    ("search", Purpose::Search),
    ("ai-input", Purpose::AiInput),
    ("ai-train", Purpose::AiTrain),
];

impl Purpose {
    pub fn name(self) -> &'static str {
        PURPOSES[self as usize].0
    }
}
