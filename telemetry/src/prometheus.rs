//! Writes metrics in Prometheus's text format, under the names that OpenTelemetry's own translation
//! gives them, so that one query works whether they were scraped or sent by OTLP.

use std::fmt::{Display, Write};

use opentelemetry::KeyValue;
use opentelemetry_sdk::metrics::data::{AggregatedMetrics, Metric, MetricData, ResourceMetrics};

pub const PROMETHEUS_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

const UNITS: [(&str, &str); 5] =
    [("s", "seconds"), ("By", "bytes"), ("Cel", "celsius"), ("Hz", "hertz"), ("W", "watts")];

/// One metric's lines.
struct Family<'a> {
    out: &'a mut String,
    name: String,
}

pub(crate) fn text(collected: &ResourceMetrics) -> String {
    let mut out = String::new();
    for metric in collected.scope_metrics().flat_map(|scope| scope.metrics()) {
        match metric.data() {
            AggregatedMetrics::F64(data) => write(&mut out, metric, data),
            AggregatedMetrics::U64(data) => write(&mut out, metric, data),
            AggregatedMetrics::I64(data) => write(&mut out, metric, data),
        }
    }
    out
}

fn write<T: Copy + Display>(out: &mut String, metric: &Metric, data: &MetricData<T>) {
    match data {
        MetricData::Gauge(gauge) => {
            let mut family = Family::begin(out, metric, "gauge");
            gauge
                .data_points()
                .for_each(|at| family.line("", &labels(at.attributes()), at.value()));
        }
        MetricData::Sum(sum) => {
            let kind = if sum.is_monotonic() { "counter" } else { "gauge" };
            let mut family = Family::begin(out, metric, kind);
            sum.data_points().for_each(|at| family.line("", &labels(at.attributes()), at.value()));
        }
        MetricData::Histogram(histogram) => {
            let mut family = Family::begin(out, metric, "histogram");
            for point in histogram.data_points() {
                let (labels, mut so_far) = (labels(point.attributes()), 0);
                let bounds = point.bounds().map(|bound| bound.to_string()).chain(["+Inf".into()]);
                for (bound, count) in bounds.zip(point.bucket_counts()) {
                    so_far += count;
                    family.line("_bucket", &format!("{labels}le=\"{bound}\","), so_far);
                }
                family.line("_sum", &labels, point.sum());
                family.line("_count", &labels, point.count());
            }
        }
        // The text format has none, and no view here makes one.
        MetricData::ExponentialHistogram(_) => {}
    }
}

impl<'a> Family<'a> {
    fn begin(out: &'a mut String, metric: &Metric, kind: &str) -> Self {
        let mut name = metric.name().replace('.', "_");
        let unit = UNITS.iter().find(|(unit, _)| *unit == metric.unit()).map(|(_, word)| *word);
        let ratio = (metric.unit() == "1" && kind == "gauge").then_some("ratio");
        for suffix in [unit, ratio, (kind == "counter").then_some("total")].into_iter().flatten() {
            name = format!("{name}_{suffix}");
        }
        let _ = writeln!(out, "# HELP {name} {}\n# TYPE {name} {kind}", metric.description());
        Self { out, name }
    }

    fn line(&mut self, suffix: &str, labels: &str, value: impl Display) {
        let _ = match labels.strip_suffix(',') {
            Some(labels) => writeln!(self.out, "{}{suffix}{{{labels}}} {value}", self.name),
            None => writeln!(self.out, "{}{suffix} {value}", self.name),
        };
    }
}

/// In order, each with a comma after it.
fn labels<'a>(attributes: impl Iterator<Item = &'a KeyValue>) -> String {
    let label = |KeyValue { key, value, .. }: &KeyValue| {
        let value = value.as_str().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        format!("{}=\"{value}\",", key.as_str().replace('.', "_"))
    };
    let mut all: Vec<_> = attributes.map(label).collect();
    all.sort();
    all.concat()
}

#[cfg(test)]
mod tests {
    use opentelemetry::KeyValue;

    use crate::Metrics;

    #[test]
    fn names_gain_their_units_buckets_add_up_and_a_label_cannot_break_out() {
        let metrics = Metrics::of_process();
        let meter = metrics.meter();
        let waits = meter.f64_histogram("a.wait").with_unit("s").with_description("Waits.");
        let waits = waits.with_boundaries(vec![0.5, 1.0]).build();
        [0.5, 0.75, 2.0].into_iter().for_each(|seconds| waits.record(seconds, &[]));
        let tokens = meter.u64_counter("a.tokens").with_unit("{token}").with_description("Tokens.");
        tokens.build().add(3, &[KeyValue::new("the.model", "x\"} 1\nforged\\")]);
        let expected = r#"# HELP a_wait_seconds Waits.
# TYPE a_wait_seconds histogram
a_wait_seconds_bucket{le="0.5"} 1
a_wait_seconds_bucket{le="1"} 2
a_wait_seconds_bucket{le="+Inf"} 3
a_wait_seconds_sum 3.25
a_wait_seconds_count 3
# HELP a_tokens_total Tokens.
# TYPE a_tokens_total counter
a_tokens_total{the_model="x\"} 1\nforged\\"} 3
"#;
        assert_eq!(metrics.scrape(), expected);
    }
}
