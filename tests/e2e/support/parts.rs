//! The delays and parts of `explain --json` and `requests --json`.

use serde_json::Value;

use super::{elements, number};

/// Every part of a delay, at every level, each before its own parts.
pub fn all_parts(whole: &Value) -> Vec<&Value> {
    let parts = whole["parts"].as_array().into_iter().flatten();
    parts.flat_map(|part| [vec![part], all_parts(part)].concat()).collect()
}

#[track_caller]
pub fn assert_parts_add_up(delay: &Value) {
    for whole in [vec![delay], all_parts(delay)].concat() {
        let Some(parts) = whole["parts"].as_array() else { continue };
        let whole_ns = number(whole.get("duration_ns").unwrap_or(&whole["ns"]));
        assert_eq!(parts.iter().map(|part| number(&part["ns"])).sum::<f64>(), whole_ns, "{whole}");
    }
}

/// The name of a part's resource, or nothing.
pub fn resource_name(part: &Value) -> &str {
    part["resource"]["name"].as_str().unwrap_or_default()
}

/// The labels of the worst requests, in order of their starts.
pub fn labels_in_order(report: &Value) -> Vec<&str> {
    let mut requests = Vec::from_iter(elements(&report["worst"]));
    requests.sort_by_key(|request| request["start_ns"].as_u64());
    requests.into_iter().map(|request| request["label"].as_str().unwrap_or_default()).collect()
}

/// The longest request whose label has the text.
#[track_caller]
pub fn labelled<'a>(report: &'a Value, text: &str) -> &'a Value {
    let has_text =
        |request: &&Value| request["label"].as_str().is_some_and(|label| label.contains(text));
    elements(&report["worst"])
        .iter()
        .find(has_text)
        .unwrap_or_else(|| panic!("no {text} in {report}"))
}
