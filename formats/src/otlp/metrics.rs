//! An `ExportMetricsServiceRequest`, with the parts of OTLP's metrics that kernspan uses.

use kernspan_model::Attribute;
use serde_json::{Value, json};

use super::json::key_values;
use super::protobuf::attribute_list;
use crate::protobuf::Fields;

/// A point's value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    /// A count.
    Int(i64),
    /// A measure.
    Float(f64),
}

/// One series of a histogram.
#[derive(Debug, PartialEq)]
pub struct Distribution {
    /// The upper bounds of all buckets but the last.
    pub bounds: Vec<f64>,
    /// How many values each bucket has.
    pub buckets: Vec<u64>,
    /// Of all values.
    pub sum: f64,
    /// The least and the greatest, if there are any.
    pub extremes: Option<[f64; 2]>,
}

/// The attributes and the value of each series.
pub type Points<T> = Vec<(Vec<Attribute>, T)>;

/// A metric's type and points.
#[derive(Debug, PartialEq)]
#[expect(missing_docs, reason = "the names are OTLP's")]
pub enum Data {
    Gauge(Points<Number>),
    Sum { points: Points<Number>, is_delta: bool, is_monotonic: bool },
    Histogram { points: Points<Distribution>, is_delta: bool },
}

/// A metric.
#[derive(Debug)]
pub struct Metric {
    /// Its name, unit and description.
    pub info: [&'static str; 3],
    /// Its points.
    pub data: Data,
}

/// A request.
pub struct Request {
    /// When the time that all points cover begins and ends, in nanoseconds since the Unix epoch.
    pub times: [u64; 2],
    /// The attributes and the metrics of each resource.
    pub resources: Vec<(Vec<Attribute>, Vec<Metric>)>,
}

const SCOPE: &str = "kernspan";

/// OTLP's `AggregationTemporality`.
fn temporality(is_delta: bool) -> u64 {
    if is_delta { 1 } else { 2 }
}

impl Request {
    /// Its binary encoding.
    pub fn to_protobuf(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for (resource, metrics) in &self.resources {
            out.nested(1, |out| {
                out.nested(1, |out| attribute_list::<1>(out, resource)).nested(2, |out| {
                    out.nested(1, |out| _ = out.text(1, SCOPE));
                    metrics.iter().for_each(|it| _ = out.nested(2, |out| self.binary(out, it)));
                });
            });
        }
        out
    }

    fn binary(&self, out: &mut Vec<u8>, Metric { info: [name, unit, description], data }: &Metric) {
        let [start, end] = self.times;
        let number = |out: &mut Vec<u8>, (labels, value): &(Vec<_>, Number)| {
            attribute_list::<7>(out.fixed(2, start).fixed(3, end), labels);
            match *value {
                Number::Float(number) => out.fixed(4, number.to_bits()),
                Number::Int(number) => out.fixed(6, number.cast_unsigned()),
            };
        };
        let numbers = |out: &mut Vec<u8>, points: &Points<Number>| {
            points.iter().for_each(|point| _ = out.nested(1, |out| number(out, point)));
        };
        let distribution = |out: &mut Vec<u8>, (labels, it): &(Vec<_>, Distribution)| {
            attribute_list::<9>(out.fixed(2, start).fixed(3, end), labels);
            out.fixed(4, it.buckets.iter().sum()).fixed(5, it.sum.to_bits());
            out.nested(6, |out| out.extend(it.buckets.iter().flat_map(|it| it.to_le_bytes())));
            out.nested(7, |out| out.extend(it.bounds.iter().flat_map(|it| it.to_le_bytes())));
            if let Some([least, most]) = it.extremes {
                out.fixed(11, least.to_bits()).fixed(12, most.to_bits());
            }
        };
        out.text(1, name).text(2, description).text(3, unit);
        match data {
            Data::Gauge(points) => out.nested(5, |out| numbers(out, points)),
            Data::Sum { points, is_delta, is_monotonic } => out.nested(7, |out| {
                numbers(out, points);
                out.number(2, temporality(*is_delta)).number(3, (*is_monotonic).into());
            }),
            Data::Histogram { points, is_delta } => out.nested(9, |out| {
                points.iter().for_each(|point| _ = out.nested(1, |out| distribution(out, point)));
                out.number(2, temporality(*is_delta));
            }),
        };
    }

    /// Its JSON encoding.
    pub fn to_json(&self) -> Vec<u8> {
        let labels = |attributes: &[Attribute]| {
            let mut text = Vec::new();
            key_values(&mut text, attributes);
            serde_json::from_slice::<Value>(&text).unwrap_or_default()
        };
        let [start, end] = self.times.map(|time| time.to_string());
        let point = |attributes: &[Attribute], mut point: Value| {
            point["attributes"] = labels(attributes);
            (point["startTimeUnixNano"], point["timeUnixNano"]) = (json!(start), json!(end));
            point
        };
        let numbers = |points: &Points<Number>| {
            Value::from_iter(points.iter().map(|(attributes, value)| match value {
                Number::Float(number) => point(attributes, json!({"asDouble": number})),
                Number::Int(number) => point(attributes, json!({"asInt": number.to_string()})),
            }))
        };
        let distribution = |(attributes, it): &(Vec<_>, Distribution)| {
            let mut value = json!({
                "count": it.buckets.iter().sum::<u64>().to_string(),
                "sum": it.sum,
                "bucketCounts": Vec::from_iter(it.buckets.iter().map(u64::to_string)),
                "explicitBounds": it.bounds,
            });
            if let Some([least, most]) = it.extremes {
                (value["min"], value["max"]) = (json!(least), json!(most));
            }
            point(attributes, value)
        };
        let metric = |Metric { info: [name, unit, description], data }: &Metric| {
            let (kind, data) = match data {
                Data::Gauge(points) => ("gauge", json!({"dataPoints": numbers(points)})),
                Data::Sum { points, is_delta, is_monotonic } => {
                    let (points, temporality) = (numbers(points), temporality(*is_delta));
                    let sum = json!({
                        "dataPoints": points,
                        "aggregationTemporality": temporality,
                        "isMonotonic": is_monotonic,
                    });
                    ("sum", sum)
                }
                Data::Histogram { points, is_delta } => {
                    let histogram = json!({
                        "dataPoints": Value::from_iter(points.iter().map(distribution)),
                        "aggregationTemporality": temporality(*is_delta),
                    });
                    ("histogram", histogram)
                }
            };
            json!({"name": name, "unit": unit, "description": description, kind: data})
        };
        let resources = self.resources.iter().map(|(resource, metrics)| {
            let metrics = Value::from_iter(metrics.iter().map(metric));
            json!({
                "resource": {"attributes": labels(resource)},
                "scopeMetrics": [{"scope": {"name": SCOPE}, "metrics": metrics}],
            })
        });
        json!({"resourceMetrics": Value::from_iter(resources)}).to_string().into_bytes()
    }
}
