//! A host has one spelling, and a target's origin is the one that a URL library finds.

#![no_main]

use crawlgate_fuzz::http::{Host, HostPattern, Target};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Some((host, _)) = Host::parse_with_port(text) {
        assert_eq!(Host::parse(&host.to_string()), Some(host));
    }
    if let Some(pattern) = HostPattern::parse(text) {
        assert_eq!(HostPattern::parse(&pattern.to_string()), Some(pattern));
    }
    let Ok(target) = Target::parse(text) else {
        return;
    };
    let (origin, path) = (&target.origin, target.path_and_query());
    assert!(path.starts_with('/') && origin.is_written_as(&origin.authority()));
    assert_eq!(
        Target::parse(&format!("{origin}{path}")).as_ref(),
        Ok(&target)
    );
    let theirs = url::Url::parse(text).expect("a URL library takes it too");
    assert_eq!(
        theirs.host_str().and_then(Host::parse).as_ref(),
        Some(&origin.host)
    );
    assert_eq!(theirs.port_or_known_default(), Some(origin.port));
});
