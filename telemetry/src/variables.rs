//! The `OTEL_*` variables that the OpenTelemetry crates leave to their callers. As the
//! specification asks, an empty one is unset, and an unknown choice is ignored with a warning.

use std::time::Duration;

use opentelemetry::KeyValue;
use percent_encoding::percent_decode_str;
use tracing::warn;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Variables<'a>(pub &'a dyn Fn(&str) -> Option<String>);

/// How one signal is sent.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Route {
    pub is_grpc: bool,
    pub is_encrypted: bool,
    pub timeout: Duration,
    pub authority: Option<Setting>,
    pub certificate: Option<Setting>,
    pub key: Option<Setting>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Setting {
    pub variable: String,
    pub value: String,
}

impl Variables<'_> {
    /// `None` unless the variables ask for `signal`, which is `TRACES` or `METRICS`.
    pub fn route(&self, signal: &str) -> Option<Route> {
        let otlp = |what| {
            (self.get(format!("OTEL_EXPORTER_OTLP_{signal}_{what}")))
                .or_else(|| self.get(format!("OTEL_EXPORTER_OTLP_{what}")))
        };
        let is_true = |it: Option<Setting>| it.is_some_and(|it| it.is("true"));
        let endpoint = otlp("ENDPOINT").map(|it| it.value.to_ascii_lowercase());
        let is_asked = self.names_otlp(signal).unwrap_or(endpoint.is_some());
        if !is_asked || is_true(self.get("OTEL_SDK_DISABLED".into())) {
            return None;
        }
        let is_grpc = otlp("PROTOCOL").is_some_and(|protocol| {
            if !protocol.is("grpc") && !protocol.is("http/protobuf") {
                protocol.ignore("give http/protobuf or grpc");
            }
            protocol.is("grpc")
        });
        let is_encrypted = endpoint.is_some_and(|url| match url.split_once("://") {
            Some((scheme, _)) => scheme == "https",
            None => is_grpc && !is_true(otlp("INSECURE")),
        });
        let millis = otlp("TIMEOUT").and_then(|it| it.value.parse().ok()).filter(|&it| it > 0);
        Some(Route {
            is_grpc,
            is_encrypted,
            timeout: millis.map_or(DEFAULT_TIMEOUT, Duration::from_millis),
            authority: otlp("CERTIFICATE"),
            certificate: otlp("CLIENT_CERTIFICATE"),
            key: otlp("CLIENT_KEY"),
        })
    }

    /// Later ones win.
    pub fn resource(&self) -> Vec<KeyValue> {
        let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
        let list = self.get("OTEL_RESOURCE_ATTRIBUTES".into()).map(|it| it.value);
        let pairs =
            list.iter().flat_map(|list| list.split(',')).filter_map(|it| it.split_once('='));
        let name = self.get("OTEL_SERVICE_NAME".into());
        let name = name.map(|name| KeyValue::new("service.name", name.value));
        pairs.map(|(key, value)| KeyValue::new(decode(key), decode(value))).chain(name).collect()
    }

    fn names_otlp(&self, signal: &str) -> Option<bool> {
        let exporters = self.get(format!("OTEL_{signal}_EXPORTER"))?;
        let has = |name| exporters.value.split(',').any(|it| it.trim().eq_ignore_ascii_case(name));
        // Prometheus is always served.
        if has("otlp") || has("none") || has("prometheus") {
            return Some(has("otlp"));
        }
        exporters.ignore("give otlp or none");
        None
    }

    fn get(&self, variable: String) -> Option<Setting> {
        let value = self.0(&variable)?.trim().to_owned();
        (!value.is_empty()).then_some(Setting { variable, value })
    }
}

impl Setting {
    fn is(&self, choice: &str) -> bool {
        self.value.eq_ignore_ascii_case(choice)
    }

    fn ignore(&self, advice: &str) {
        warn!("{}={:?} is ignored: {advice}", self.variable, self.value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with<T>(settings: &str, read: impl Fn(Variables) -> T) -> T {
        let settings = settings.replace("OTLP", "EXPORTER_OTLP");
        let pairs = || settings.split(' ').filter_map(|pair| pair.split_once('='));
        let look_up = |name: &str| {
            pairs().find(|(it, _)| name == format!("OTEL_{it}")).map(|(_, value)| value.to_owned())
        };
        read(Variables(&look_up))
    }

    #[test]
    fn a_signal_is_exported_only_if_a_variable_asks_and_none_forbids() {
        let cases = [
            ("", (false, false)),
            ("SERVICE_NAME=a OTLP_PROTOCOL=grpc OTLP_ENDPOINT=", (false, false)),
            ("OTLP_ENDPOINT=http://a", (true, true)),
            ("OTLP_TRACES_ENDPOINT=http://a", (true, false)),
            ("METRICS_EXPORTER=prometheus,OTLP_", (false, false)),
            ("METRICS_EXPORTER=console,Otlp", (false, true)),
            ("OTLP_ENDPOINT=http://a METRICS_EXPORTER=none", (true, false)),
            ("OTLP_ENDPOINT=http://a TRACES_EXPORTER=zipkin", (true, true)),
            ("OTLP_ENDPOINT=http://a SDK_DISABLED=True", (false, false)),
            ("OTLP_ENDPOINT=http://a SDK_DISABLED=1", (true, true)),
        ];
        for (settings, expected) in cases {
            let sent =
                |it: Variables| (it.route("TRACES").is_some(), it.route("METRICS").is_some());
            assert_eq!(with(settings, sent), expected, "{settings}");
        }
    }

    #[test]
    fn a_signals_own_variable_wins_and_grpc_without_a_scheme_is_encrypted() {
        let cases = [
            ("OTLP_ENDPOINT=http://a OTLP_PROTOCOL=http/json", (false, false)),
            ("OTLP_ENDPOINT=http://a OTLP_TRACES_ENDPOINT=https://b", (false, true)),
            (
                "OTLP_ENDPOINT=a:1 OTLP_PROTOCOL=http/protobuf OTLP_TRACES_PROTOCOL=grpc",
                (true, true),
            ),
            ("OTLP_ENDPOINT=a:1 OTLP_PROTOCOL=grpc OTLP_INSECURE=true", (true, false)),
        ];
        for (settings, expected) in cases {
            let route = with(settings, |it| it.route("TRACES")).unwrap();
            assert_eq!((route.is_grpc, route.is_encrypted), expected, "{settings}");
        }
    }

    #[test]
    fn resource_attributes_are_decoded_and_the_services_name_comes_last() {
        let settings = "RESOURCE_ATTRIBUTES=service.name=a,odd,rack=b%2C%20c SERVICE_NAME=d";
        let expected = [("service.name", "a"), ("rack", "b, c"), ("service.name", "d")];
        assert_eq!(with(settings, |it| it.resource()), expected.map(|(k, v)| KeyValue::new(k, v)));
    }
}
