//! The table of sums as an OTLP request.

use kernspan_formats::otlp::metrics::{Data, Distribution, Metric, Number, Points, Request};
use kernspan_model::card::{Gauge, MAX_AGE_NS};
use kernspan_model::{Attribute, Cause, keys, set_attribute};

use super::series::{BOUNDS, Durations, Family, Running, Series, Table, label};

/// `times` are the beginning and the end of what the table covers.
pub(super) fn request(table: &mut Table, times: [u64; 2], is_delta: bool) -> Request {
    for Series { sums: (busy, total), .. } in table.busy.0.values_mut() {
        total.raise_to(busy.within((0, u64::MAX)));
    }
    let services = table.services.iter().enumerate().map(|(service, attributes)| {
        let metrics = Encoder { service, now_ns: times[1], is_delta }.metrics(table);
        (resource(attributes, &table.services[..service]), metrics)
    });
    Request { times, resources: services.collect() }
}

/// A series must have one writer, and Prometheus tells writers apart only by service and instance.
/// So two engines of one service must differ there, and so must two resources of one engine.
fn resource(attributes: &[Attribute], earlier: &[Vec<Attribute>]) -> Vec<Attribute> {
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
    attributes
}

struct Encoder {
    service: usize,
    now_ns: u64,
    is_delta: bool,
}

impl Encoder {
    fn metrics(&self, table: &Table) -> Vec<Metric> {
        let (is_delta, mut metrics) = (self.is_delta, Vec::new());
        let points = self.points(&table.markers, |it| Some(distribution(it)));
        if !points.is_empty() {
            let info = ["kernspan.marker.duration", "s", "How long markers took"];
            metrics.push(Metric { info, data: Data::Histogram { points, is_delta } });
        }
        let mut sum = |name, unit, description, points: Points<Number>| {
            if !points.is_empty() {
                let data = Data::Sum { points, is_delta, is_monotonic: true };
                metrics.push(Metric { info: [name, unit, description], data });
            }
        };
        let time = |ns| Some(Number::Float(seconds(ns)));
        let whole = |count: u64| Number::Int(count.try_into().unwrap_or(i64::MAX));
        let count = |count| Some(whole(count));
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
            let one = |total: Running| vec![(Vec::new(), whole(total.unsent()))];
            sum("kernspan.spans.recorded", "{span}", "All spans", one(table.recorded));
            sum("kernspan.spans.folded", "{span}", "Spans left out by policy", one(table.folded));
            let dropped = Cause::ALL.iter().zip(&table.dropped).map(|(cause, dropped)| {
                (vec![label(keys::CAUSE, cause.key())], whole(dropped.unsent()))
            });
            sum("kernspan.spans.dropped", "{span}", "Spans that were lost", dropped.collect());
        }
        metrics.extend(Gauge::all().filter_map(|gauge| self.of_cards(table, gauge)));
        metrics
    }

    fn of_cards(&self, table: &Table, gauge: Gauge) -> Option<Metric> {
        let value = |last: &Option<(Gauge, f64, u64)>| {
            // Sampling stops in a pause, and when the card's processes have gone.
            let is_fresh = |time| self.now_ns.saturating_sub(time) <= MAX_AGE_NS;
            last.filter(|it| it.0 == gauge && is_fresh(it.2)).map(|it| Number::Float(it.1))
        };
        let points = Some(self.points(&table.cards, value)).filter(|it| !it.is_empty())?;
        let data = match gauge {
            // The conventions make them up-down counters, which are cumulative whatever the others are.
            Gauge::MemoryUsed | Gauge::MemoryLimit => {
                Data::Sum { points, is_delta: false, is_monotonic: false }
            }
            _ => Data::Gauge(points),
        };
        Some(Metric { info: gauge.info(), data })
    }

    fn points<T, V>(&self, family: &Family<T>, value: impl Fn(&T) -> Option<V>) -> Points<V> {
        let own = family.0.values().filter(|series| series.service == self.service);
        own.filter_map(|series| Some((series.attributes.to_vec(), value(&series.sums)?))).collect()
    }
}

fn distribution(sums: &Durations) -> Distribution {
    Distribution {
        bounds: BOUNDS.map(|ns| seconds(ns.into())).to_vec(),
        buckets: sums.buckets.to_vec(),
        sum: seconds(sums.sum_ns),
        extremes: sums.extremes.map(|both| both.map(|ns| seconds(ns.into()))),
    }
}

fn seconds(ns: u128) -> f64 {
    ns as f64 / 1e9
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
            [0, 1, 2].map(|it| resource(&services[it], &services[..it]).pop().unwrap());
        assert!(first.0 == keys::SERVICE_INSTANCE_ID && first == other && first != twin);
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
            let encoder = Encoder { service: 0, now_ns: now, is_delta: false };
            encoder.metrics(&table).iter().any(|it| it.info[0] == "hw.power")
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
        let encoder = Encoder { service: 0, now_ns: 0, is_delta: true };
        let points = |table: &Table, name| {
            let metric = encoder.metrics(table).into_iter().find(|it| it.info[0] == name)?;
            if let Data::Sum { points, .. } = metric.data { Some(points) } else { None }
        };
        let of_gc = |value| Some(vec![(vec![label(keys::CAUSE, "gc")], value)]);
        assert_eq!(points(&table, "kernspan.stall.time"), of_gc(Number::Float(0.75)));
        assert_eq!(points(&table, "kernspan.stall.count"), of_gc(Number::Int(8)));
        table.begin_interval();
        assert_eq!(points(&table, "kernspan.stall.count"), None);
    }
}
