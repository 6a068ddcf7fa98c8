//! The parts of `explain --json`.

use serde_json::Value;

use super::number;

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
