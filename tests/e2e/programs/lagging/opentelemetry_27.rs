//! A server that lags behind kernspan's version of OpenTelemetry.

use opentelemetry_27 as opentelemetry;
use opentelemetry_27_layer as tracing_opentelemetry;
use opentelemetry_27_sdk as opentelemetry_sdk;
use opentelemetry_sdk::trace::TracerProvider as SdkTracerProvider;

include!("server.rs");
