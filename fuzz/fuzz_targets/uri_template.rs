//! A URI that matches a template gives each variable at most one value.
#![no_main]

use mcplane_core::uri_template::UriTemplate;

libfuzzer_sys::fuzz_target!(|data: &str| {
    let (template, uri) = data.split_once('\n').unwrap_or((data, data));
    let Ok(parsed) = UriTemplate::parse(template) else { return };
    let values = parsed.matches(uri);
    if !template.contains('{') {
        assert_eq!(values.is_some(), template == uri);
    }
    for name in parsed.variables() {
        assert!(values.iter().flatten().filter(|(given, _)| *given == name).count() <= 1);
    }
});
