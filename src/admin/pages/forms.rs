//! The fields of the filters' forms, each filled from the query.

use maud::{Markup, html};

use crate::admin::query::Query;
use crate::text::printable;

pub fn field(query: &Query, name: &str, label: &str, hint: &str) -> Markup {
    html! { label { (label) input name=(name) value=[query.text(name)] placeholder=(hint); } }
}

/// A field that only a link fills. It is shown then, so that no filter is in force unseen.
pub fn field_if_filled(query: &Query, name: &str, label: &str) -> Markup {
    html! { @if query.text(name).is_some() { (field(query, name, label, "any")) } }
}

/// A list to choose from. It also holds the query's value, if that is none of `options`.
pub fn choice(query: &Query, name: &str, label: &str, options: &[impl AsRef<str>]) -> Markup {
    let chosen = query.text(name);
    let options = options.iter().map(AsRef::as_ref);
    let other = chosen.filter(|&chosen| options.clone().all(|option| option != chosen));
    html! {
        label { (label) select name=(name) {
            option value="" { "any" }
            @for option in options.chain(other) {
                option value=(option) selected[chosen == Some(option)] { (printable(option)) }
            }
        } }
    }
}
