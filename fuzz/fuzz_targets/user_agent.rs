//! An agent's name is a word of its User-Agent, and one that a robots.txt can name.

#![no_main]

use crawlgate_fuzz::rules::identity::Agent;
use crawlgate_fuzz::rules::robots::Robots;

libfuzzer_sys::fuzz_target!(|header: &[u8]| {
    let Ok(agent) = http::HeaderValue::from_bytes(header).map(Agent::new) else {
        return;
    };
    assert!(!agent.has_contact || header.iter().any(|byte| b":@.".contains(byte)));
    if let Some(name) = agent.name.as_deref() {
        assert!(String::from_utf8_lossy(header).contains(name));
        let robots = Robots::parse(format!("User-agent: {name}\nDisallow: /").as_bytes());
        assert!(!robots.check(Some(name), "/").is_allowed());
    }
});
