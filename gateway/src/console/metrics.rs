//! `/metrics`, for Prometheus.

use std::fmt;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use ostraca_proto::BUCKET_BOUNDS_MICROS;
use ostraca_proto::control::CallCounts;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::Shared;

/// Its name, which ends in `_total` if it is a counter; what it is; and its value.
pub type Figure = (&'static str, &'static str, u64);

#[derive(Debug)]
struct Reading(Vec<Figure>, Vec<CallCounts>);

impl Collector for Reading {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let Self(figures, calls) = self;
        for (name, help, value) in figures {
            match name.strip_suffix("_total") {
                Some(name) => out
                    .encode_descriptor(name, help, None, MetricType::Counter)?
                    .encode_counter::<NoLabelSet, _, u64>(value, None),
                None => {
                    out.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(value)
                }
            }?;
        }
        let mut errors =
            out.encode_descriptor("call_errors", "Calls that failed", None, MetricType::Counter)?;
        for call in calls {
            errors
                .encode_family(&[("method", &*call.method)])?
                .encode_counter::<NoLabelSet, _, u64>(&call.errors, None)?;
        }
        let help = "Time from a call's arrival to the start of its answer";
        let mut times = out.encode_descriptor("call_seconds", help, None, MetricType::Histogram)?;
        for call in calls {
            let bounds =
                BUCKET_BOUNDS_MICROS.iter().map(|&micros| micros as f64 / 1e6).chain([f64::MAX]);
            let buckets: Vec<_> = bounds.zip(call.buckets.iter().copied()).collect();
            times.encode_family(&[("method", &*call.method)])?.encode_histogram::<NoLabelSet>(
                call.micros as f64 / 1e6,
                call.count,
                &buckets,
                None,
            )?;
        }
        Ok(())
    }
}

pub async fn show(State(console): Shared) -> impl IntoResponse {
    let (mut registry, mut page) = (Registry::with_prefix("ostraca"), String::new());
    registry.register_collector(Box::new(Reading(
        console.vitals.figures(),
        console.gateway.calls.counts(),
    )));
    text::encode(&mut page, &registry).expect("a string takes any write");
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], page)
}
