//! Lets a browser's files go with their page, where `assets = "with-page"`.

use std::time::Duration;

use super::Context;
use crate::gate::{Allowed, Case};
use crate::http::Fields;
use crate::progress::now;
use crate::rules::decision::Decision;
use crate::rules::pace::Terms;
use crate::rules::visit::{Assets, Part};

/// The request's part in its client's visit. A file is counted towards that, so ask only once.
pub fn join(cx: &Context, client: &str, fields: &Fields) -> Option<Part> {
    Part::claimed_by(fields)
        .filter(|&part| part == Part::Document || cx.pacer.visits.lock().admit(client, now()))
}

/// Starts a visit if the request, which is being answered, was for a document.
pub fn begin(cx: &Context, decision: &Decision) {
    if decision.visit == Some(Part::Document) {
        cx.pacer.visits.lock().begin(&decision.client, now());
    }
}

/// Whether the files of a visit go with their page at this request's host.
pub fn is_with_page(case: &Case) -> bool {
    let assets = case.entry().assets;
    assets.unwrap_or(case.settings.config.pace.assets) == Assets::WithPage
}

pub fn asset_delay(case: &Case) -> Duration {
    let general = case.settings.config.pace.asset_delay;
    case.entry().asset_delay.unwrap_or(general)
}

/// The pace of a file of a visit, which is also noted in its decision.
pub fn terms_of_file(allowed: &Allowed, decision: &mut Decision) -> Terms {
    let case = allowed.case();
    let terms = allowed.terms();
    let asset_delay = asset_delay(case);
    if is_with_page(case) {
        decision.visit = Some(Part::FileWithPage);
        return terms.with_page(asset_delay);
    }
    decision.visit = Some(if terms.gap > asset_delay {
        Part::SlowedFile(terms.gap)
    } else {
        Part::File
    });
    terms
}
