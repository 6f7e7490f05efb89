//! The table of sums as an OTLP request.

use kernspan_model::card::{Gauge, MAX_AGE_NS};
use kernspan_model::{Attribute, Cause, Value, keys, set_attribute};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value as Number;
use opentelemetry_proto::tonic::metrics::v1::{
    self, AggregationTemporality, Histogram, HistogramDataPoint, Metric, NumberDataPoint,
    ResourceMetrics, ScopeMetrics, Sum,
};
use opentelemetry_proto::tonic::resource::v1::Resource;

use super::series::{BOUNDS, Durations, Family, Running, Series, Table, label};

/// `times` are the beginning and the end of what the table covers.
pub(super) fn request(
    table: &mut Table,
    times: [u64; 2],
    is_delta: bool,
) -> ExportMetricsServiceRequest {
    for Series { sums: (busy, total), .. } in table.busy.0.values_mut() {
        total.raise_to(busy.within((0, u64::MAX)));
    }
    let temporality =
        if is_delta { AggregationTemporality::Delta } else { AggregationTemporality::Cumulative };
    let services = table.services.iter().enumerate().map(|(service, attributes)| {
        let metrics = Encoder { service, times, temporality: temporality.into() }.metrics(table);
        let scope = InstrumentationScope { name: "kernspan".to_owned(), ..Default::default() };
        ResourceMetrics {
            resource: Some(resource(attributes, &table.services[..service])),
            scope_metrics: vec![ScopeMetrics { scope: Some(scope), metrics, ..Default::default() }],
            ..Default::default()
        }
    });
    ExportMetricsServiceRequest { resource_metrics: services.collect() }
}

/// A series must have one writer, and Prometheus tells writers apart only by service and instance.
/// So two engines of one service must differ there, and so must two resources of one engine.
fn resource(attributes: &[Attribute], earlier: &[Vec<Attribute>]) -> Resource {
    const INSTANCE: &str = keys::SERVICE_INSTANCE_ID;
    let text = |attributes: &[Attribute], key| {
        Some(attributes.iter().find(|it| it.0 == key)?.1.as_text()?.to_string())
    };
    let mut instance = text(attributes, INSTANCE).unwrap_or_else(|| {
        format!("{}:{}", text(attributes, keys::HOST_NAME).unwrap_or_default(), std::process::id())
    });
    let writer = |it| [keys::SERVICE_NAME, INSTANCE].map(|key| text(it, key));
    if earlier.iter().any(|other| writer(other) == writer(attributes)) {
        instance = format!("{instance}:{}", earlier.len());
    }
    let mut attributes = attributes.to_vec();
    set_attribute(&mut attributes, label(INSTANCE, &instance));
    Resource { attributes: key_values(&attributes), ..Default::default() }
}

struct Encoder {
    service: usize,
    times: [u64; 2],
    temporality: i32,
}

impl Encoder {
    fn metrics(&self, table: &Table) -> Vec<Metric> {
        let histograms = Vec::from_iter(self.own(&table.markers).map(|it| self.histogram(it)));
        let aggregation_temporality = self.temporality;
        let mut metrics = Vec::new();
        if !histograms.is_empty() {
            let data =
                Data::Histogram(Histogram { data_points: histograms, aggregation_temporality });
            metrics.push(metric("kernspan.marker.duration", "s", "How long markers took", data));
        }
        let mut sum = |name, unit, description, data_points: Vec<NumberDataPoint>| {
            if !data_points.is_empty() {
                let sum = Sum { data_points, aggregation_temporality, is_monotonic: true };
                metrics.push(metric(name, unit, description, Data::Sum(sum)));
            }
        };
        let time = |ns| Some(Number::AsDouble(seconds(ns)));
        let count = |count: u64| Some(Number::AsInt(count.try_into().unwrap_or(i64::MAX)));
        let times = self.points(&table.work, |work| time(work.time_ns));
        sum("kernspan.gpu.time", "s", "Device time of kernels and copies", times);
        let operations = self.points(&table.work, |work| count(work.operations));
        sum("kernspan.gpu.operations", "{operation}", "Kernels and copies that ran", operations);
        let bytes = self.points(&table.work, |work| count(work.bytes).filter(|_| work.bytes > 0));
        sum("kernspan.gpu.bytes", "By", "Bytes copied or filled", bytes);
        let busy = self.points(&table.busy, |(_, total)| time(total.unsent().into()));
        sum("kernspan.gpu.busy_time", "s", "Time in which a device ran any traced work", busy);
        let times = self.points(&table.stalls, |stalls| time(stalls.time_ns));
        sum("kernspan.stall.time", "s", "Time that stalls of the host took", times);
        let stalls = self.points(&table.stalls, |stalls| count(stalls.count));
        sum("kernspan.stall.count", "{stall}", "Stalls of the host", stalls);
        let slow = self.points(&table.slow, |requests| count(*requests));
        sum("kernspan.requests.slow", "{request}", "Slow requests, by their first causes", slow);

        // These are the engine's, so only its first service has them.
        if self.service == 0 {
            let one = |total: Running| vec![self.point(&[], count(total.unsent()))];
            sum("kernspan.spans.recorded", "{span}", "All spans", one(table.recorded));
            sum("kernspan.spans.folded", "{span}", "Spans left out by policy", one(table.folded));
            let dropped = Cause::ALL.iter().zip(&table.dropped).map(|(cause, dropped)| {
                self.point(&[label(keys::CAUSE, cause.key())], count(dropped.unsent()))
            });
            sum("kernspan.spans.dropped", "{span}", "Spans that were lost", dropped.collect());
        }
        metrics.extend(Gauge::all().filter_map(|gauge| self.of_cards(table, gauge)));
        metrics
    }

    fn of_cards(&self, table: &Table, gauge: Gauge) -> Option<Metric> {
        let value = |last: &Option<(Gauge, f64, u64)>| {
            // Sampling stops in a pause, and when the card's processes have gone.
            let is_fresh = |time| self.times[1].saturating_sub(time) <= MAX_AGE_NS;
            last.filter(|it| it.0 == gauge && is_fresh(it.2)).map(|it| Number::AsDouble(it.1))
        };
        let data_points = Some(self.points(&table.cards, value)).filter(|it| !it.is_empty())?;
        let data = match gauge {
            // The conventions make them up-down counters, which are cumulative whatever the others are.
            Gauge::MemoryUsed | Gauge::MemoryLimit => {
                let aggregation_temporality = AggregationTemporality::Cumulative.into();
                Data::Sum(Sum { data_points, aggregation_temporality, is_monotonic: false })
            }
            _ => Data::Gauge(v1::Gauge { data_points }),
        };
        let [name, unit, description] = gauge.info();
        Some(metric(name, unit, description, data))
    }

    fn own<'a, T>(&self, family: &'a Family<T>) -> impl Iterator<Item = &'a Series<T>> {
        family.0.values().filter(|series| series.service == self.service)
    }

    fn points<T>(
        &self,
        family: &Family<T>,
        value: impl Fn(&T) -> Option<Number>,
    ) -> Vec<NumberDataPoint> {
        let points =
            self.own(family).map(|series| self.point(&series.attributes, value(&series.sums)));
        points.filter(|point| point.value.is_some()).collect()
    }

    fn point(&self, attributes: &[Attribute], value: Option<Number>) -> NumberDataPoint {
        let [start_time_unix_nano, time_unix_nano] = self.times;
        let attributes = key_values(attributes);
        NumberDataPoint {
            attributes,
            start_time_unix_nano,
            time_unix_nano,
            value,
            ..Default::default()
        }
    }

    fn histogram(&self, Series { attributes, sums, .. }: &Series<Durations>) -> HistogramDataPoint {
        HistogramDataPoint {
            attributes: key_values(attributes),
            start_time_unix_nano: self.times[0],
            time_unix_nano: self.times[1],
            count: sums.buckets.iter().sum(),
            sum: Some(seconds(sums.sum_ns)),
            bucket_counts: sums.buckets.to_vec(),
            explicit_bounds: BOUNDS.map(|ns| seconds(ns.into())).to_vec(),
            min: sums.extremes.map(|[least, _]| seconds(least.into())),
            max: sums.extremes.map(|[_, most]| seconds(most.into())),
            ..Default::default()
        }
    }
}

fn seconds(ns: u128) -> f64 {
    ns as f64 / 1e9
}

fn metric(name: &str, unit: &str, description: &str, data: Data) -> Metric {
    let (name, unit, description) = (name.to_owned(), unit.to_owned(), description.to_owned());
    Metric { name, unit, description, data: Some(data), ..Default::default() }
}

/// Resources and labels have no values but these.
fn key_values(attributes: &[Attribute]) -> Vec<KeyValue> {
    let pairs = attributes.iter().filter_map(|(key, value)| {
        let value = match value {
            Value::Text(text) => any_value::Value::StringValue(text.to_string()),
            Value::Int(number) => any_value::Value::IntValue(*number),
            Value::Bool(flag) => any_value::Value::BoolValue(*flag),
            _ => return None,
        };
        Some(KeyValue {
            key: key.to_string(),
            value: Some(AnyValue { value: Some(value) }),
            ..Default::default()
        })
    });
    pairs.collect()
}

#[cfg(test)]
mod tests {
    use kernspan_model::card::REPEAT_NS;
    use kernspan_model::stall::{Stall, StallKind};
    use kernspan_model::{Event, Span};

    use super::*;

    #[test]
    fn resources_of_one_service_get_different_instances() {
        let service = |name, language| {
            vec![label(keys::SERVICE_NAME, name), label(keys::SDK_LANGUAGE, language)]
        };
        let services = [service("a", "python"), service("b", "rust"), service("a", "rust")];
        let [first, other, twin] =
            [0, 1, 2].map(|it| resource(&services[it], &services[..it]).attributes.pop().unwrap());
        assert!(first.key == keys::SERVICE_INSTANCE_ID && first == other && first != twin);
    }

    #[test]
    fn a_card_that_is_no_longer_sampled_has_no_metrics() {
        let sample = Event {
            name: "sample".into(),
            attributes: vec![(keys::SAMPLE_VALUE.into(), 350_u64.into())],
            ..Event::default()
        };
        let counter = Span {
            scope: keys::COUNTER_SCOPE.into(),
            name: "hw.power".into(),
            attributes: vec![label(keys::GPU_DEVICE_UUID, "GPU-0")],
            events: vec![sample],
            end: REPEAT_NS,
            ..Span::default()
        };
        let mut table = Table::default();
        table.add(&Default::default(), &[Box::new(counter)]);
        let is_sent = |now| {
            let encoder = Encoder { service: 0, times: [0, now], temporality: 0 };
            encoder.metrics(&table).iter().any(|it| it.name == "hw.power")
        };
        assert_eq!([2 * REPEAT_NS, 4 * REPEAT_NS].map(is_sent), [true, false]);
    }

    #[test]
    fn a_stall_counts_once_under_its_kind_and_a_sample_not_at_all() {
        let stalls = [
            Stall::new(StallKind::Gc, "generation 2", 500_000_000),
            Stall { count: 7, ..Stall::new(StallKind::Gc, "generation 0", 250_000_000) },
            Stall { is_shared: true, ..Stall::new(StallKind::Gc, "generation 2", 500_000_000) },
            Stall::new(StallKind::Running, "", 500_000_000),
        ];
        let spans = stalls.map(|stall| {
            let mut span = Box::new(Span { end: 1_000_000_000, ..Span::default() });
            stall.write_on(&mut span);
            span
        });
        let mut table = Table::default();
        table.add(&Default::default(), &spans);
        let encoder = Encoder { service: 0, times: [0; 2], temporality: 0 };
        let points = |table: &Table, name| {
            let metric = encoder.metrics(table).into_iter().find(|it| it.name == name)?;
            if let Data::Sum(sum) = metric.data? { Some(sum.data_points) } else { None }
        };
        let of_gc = |value| Some(vec![encoder.point(&[label(keys::CAUSE, "gc")], Some(value))]);
        assert_eq!(points(&table, "kernspan.stall.time"), of_gc(Number::AsDouble(0.75)));
        assert_eq!(points(&table, "kernspan.stall.count"), of_gc(Number::AsInt(8)));
        table.begin_interval();
        assert_eq!(points(&table, "kernspan.stall.count"), None);
    }
}
