//! Draws the spans of a `.jsonl` trace as a tree.

use serde_json::Value;

pub fn render(trace: &str) -> serde_json::Result<String> {
    let requests: Vec<Value> = trace.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let mut spans: Vec<&Value> = (requests.iter())
        .flat_map(|request| items(&request["resourceSpans"]))
        .flat_map(|resource| items(&resource["scopeSpans"]))
        .flat_map(|scope| items(&scope["spans"]))
        .collect();
    spans.sort_by_key(|span| nanoseconds(&span["startTimeUnixNano"]));
    let is_root =
        |span: &&&Value| spans.iter().all(|other| other["spanId"] != span["parentSpanId"]);
    Ok(spans.iter().filter(is_root).map(|root| branch(root, &spans, "", "")).collect())
}

/// `stem` goes before the span's own line, and `indent` before those of its descendants.
fn branch(span: &Value, spans: &[&Value], stem: &str, indent: &str) -> String {
    let label = format!("{stem}{}", span["name"].as_str().unwrap_or_default());
    let micros = (nanoseconds(&span["endTimeUnixNano"]) - nanoseconds(&span["startTimeUnixNano"]))
        as f64
        / 1e3;
    let fields: String = items(&span["attributes"])
        .filter(|field| field["key"] != "thread.id")
        .filter_map(field)
        .collect();
    let mut lines = format!("{label:<26}{micros:>10.1} µs{fields}\n");

    let children: Vec<_> =
        spans.iter().filter(|child| child["parentSpanId"] == span["spanId"]).collect();
    for (index, child) in children.iter().enumerate() {
        let (fork, trunk) =
            if index + 1 < children.len() { ("├─ ", "│  ") } else { ("└─ ", "   ") };
        lines += &branch(child, spans, &format!("{indent}{fork}"), &format!("{indent}{trunk}"));
    }
    lines
}

fn field(attribute: &Value) -> Option<String> {
    let value = attribute["value"].as_object()?.values().next()?;
    let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    Some(format!("  {}={value}", attribute["key"].as_str()?))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn nanoseconds(time: &Value) -> u64 {
    time.as_str().and_then(|text| text.parse().ok()).unwrap_or(0)
}
