//! What an explanation says of permits and API calls.

use jiff::Timestamp;

use crate::gate::Question;
use crate::rules::api_call::ApiCalls;
use crate::rules::host_policy::Action;
use crate::rules::permits::PermitEntry;

/// The permit that covers the URL, or else why each one for its host does not.
pub fn describe_permits(question: &Question, client: Option<&str>) -> Vec<String> {
    if let Some(permit) = question.permit() {
        let end = permit.until.as_ref().map(|until| &until.as_written);
        return vec![
            permit.reason.clone(),
            format!(
                "robots.txt refuses nothing here, {}",
                end.map_or("with no end".into(), |end| format!("through {end}"))
            ),
        ];
    }
    let why_not = |permit: &PermitEntry| match &permit.clients {
        _ if question.action() != Action::Enforce => "the host's entry decides".into(),
        _ if permit.has_ended(Timestamp::now()) => "it has ended".into(),
        Some(names) if !permit.is_for(client.unwrap_or_default()) => {
            format!("it is only for --client {}", names.join(" or "))
        }
        _ => "it does not cover this path".into(),
    };
    let permits = question.config.permits.at(&question.target.origin.host);
    permits
        .map(|permit| format!("\"{}\" does not apply: {}", permit.reason, why_not(permit)))
        .collect()
}

/// What would differ for an API call to this URL, where those pass.
pub fn describe_api_calls(question: &Question, api_calls: ApiCalls) -> Option<String> {
    let has_own_pace = question.permit().is_some_and(|it| it.delay.is_some());
    (api_calls == ApiCalls::Pass && question.action() == Action::Enforce && !has_own_pace).then(|| {
        "pass unchecked, if they write or carry Authorization or a key header; this verdict is for a plain GET".into()
    })
}
