//! A server that lags behind kernspan's version of OpenTelemetry.

use opentelemetry_31 as opentelemetry;
use opentelemetry_31_layer as tracing_opentelemetry;
use opentelemetry_31_sdk as opentelemetry_sdk;
use opentelemetry_sdk::trace::SdkTracerProvider;

include!("server.rs");
