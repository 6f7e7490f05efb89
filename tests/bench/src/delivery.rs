//! Delivery to a receiver that is slow, away for a while, down or hung.

use std::net::TcpListener;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crate::count::{self, Manner};
use crate::measure::{median, peak_mib};
use crate::subjects::{self, SPANS_PER_REQUEST};

const TICK: Duration = Duration::from_millis(10);

/// Records `rate` spans a second. Gives how many that made, the calling thread's time for one, the
/// peak resident memory in MiB, and the seconds that the shutdown took.
pub fn paced(subject: &str, rate: u64, seconds: u64) -> Vec<f64> {
    let subject = subjects::start(subject, false);
    let requests = (rate * TICK.as_millis() as u64 / 1000).div_ceil(SPANS_PER_REQUEST);
    let (started, spans_per_tick) = (Instant::now(), (requests * SPANS_PER_REQUEST) as f64);
    let ticks = 1..=(Duration::from_secs(seconds).as_millis() / TICK.as_millis()) as u32;
    let times: Vec<f64> = ticks
        .map(|tick| {
            let before = Instant::now();
            (0..requests).for_each(|_| (subject.request)());
            let busy = before.elapsed();
            std::thread::sleep((TICK * tick).saturating_sub(started.elapsed()));
            busy.as_nanos() as f64 / spans_per_tick
        })
        .collect();
    let stopped = Instant::now();
    (subject.shut_down)();
    vec![
        spans_per_tick * times.len() as f64,
        median(times),
        peak_mib(),
        stopped.elapsed().as_secs_f64(),
    ]
}

/// Runs each case, with the OpenTelemetry SDK at its default settings beside it.
pub fn report() {
    let slow = Some(Manner { latency: Duration::from_millis(5), ..Manner::default() });
    let away = Some(Manner {
        outages: [Duration::from_secs(2)..Duration::from_secs(12)].into(),
        ..Manner::default()
    });
    let hung = Some(Manner { latency: Duration::from_secs(3600), ..Manner::default() });
    println!(
        "| Receiver | Library | Spans/s | For, s | Lost | Calling thread, ns | Peak MiB | Shutdown, s |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|--:|");
    for (title, manner, subject, rate, seconds) in [
        ("takes 5 ms", &slow, "kernspan", 1_000_000, 30),
        ("takes 5 ms", &slow, "stock SDK", 1_000_000, 10),
        ("refuses for 10 s", &away, "kernspan", 20_000, 14),
        ("refuses for 10 s", &away, "stock SDK", 20_000, 14),
        ("down", &None, "kernspan", 1_000_000, 10),
        ("hung", &hung, "kernspan", 1_000_000, 10),
    ] {
        let (url, received) =
            manner.clone().map_or_else(|| (closed_port(), Default::default()), count::over_http);
        let mut variables = vec![("OTEL_EXPORTER_OTLP_ENDPOINT", url.as_str())];
        variables.extend((rate > 50_000).then_some(("KERNSPAN_DETAIL_RATE", "0")));
        let figures = crate::in_child(
            &["paced", subject, &rate.to_string(), &seconds.to_string()],
            &variables,
        );
        let [offered, ns, peak, shutdown] = figures[..] else { panic!("a figure is missing") };
        let lost = match offered - received.load(Ordering::SeqCst) as f64 {
            ..=0.0 => "none".to_owned(),
            lost => format!("{:.1}%", 100.0 * lost / offered),
        };
        println!(
            "| {title} | {subject} | {rate} | {seconds} | {lost} | {ns:.0} | {peak:.0} | {shutdown:.2} |"
        );
    }
}

fn closed_port() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").expect("cannot listen on loopback");
    format!("http://{}", listener.local_addr().expect("a listener has an address"))
}
