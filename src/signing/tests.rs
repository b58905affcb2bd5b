use aws_lc_rs::signature::{ED25519, EcdsaKeyPair, UnparsedPublicKey};
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use super::key::BadKey;
use super::*;

fn now() -> Timestamp {
    Timestamp::from_second(1_800_000_000).unwrap()
}

fn signer() -> Signer {
    Signer {
        key: SigningKey::generate().unwrap().into(),
        agent: SignatureAgent::parse("https://acme.test").unwrap(),
    }
}

fn signed(signer: &Signer, url: &str, headers: &[(&str, &str)]) -> Fields {
    let mut fields = Fields::default();
    for (name, value) in headers {
        fields.append(name, value);
    }
    let origin = Target::parse(url).unwrap().origin;
    signer.sign(&mut fields, &origin, now()).unwrap();
    fields
}

fn only<'a>(fields: &'a Fields, name: &str) -> &'a str {
    str::from_utf8(fields.only(name).expect(name)).unwrap()
}

/// Whether a member of `Signature` is this key's signature of this base.
fn verifies(key: &SigningKey, member: &str, base: &str) -> bool {
    let public = BASE64_URL_SAFE_NO_PAD.decode(key.public_jwk()["x"].as_str().unwrap());
    let signature = BASE64_STANDARD.decode(member.split(':').nth(1).unwrap());
    UnparsedPublicKey::new(&ED25519, public.unwrap())
        .verify(base.as_bytes(), &signature.unwrap())
        .is_ok()
}

#[test]
fn a_request_is_signed_for_its_authority_in_normal_form_and_for_a_minute() {
    let signer = signer();
    for (url, host, authority) in [
        ("https://A.Test:443/x", "A.Test:443", "a.test"),
        ("http://a.test:443/", "a.test:443", "a.test:443"),
        ("http://[0::1]:81/", "[::1]:81", "[::1]:81"),
    ] {
        let fields = signed(&signer, url, &[("Host", host)]);
        let input = only(&fields, "Signature-Input");
        let nonce = input.split('"').nth(9).unwrap();
        assert_eq!(BASE64_STANDARD.decode(nonce).unwrap().len(), 64);
        let parameters = format!(
            r#"("@authority" "signature-agent");created=1800000000;expires=1800000060;keyid="{}";alg="ed25519";nonce="{nonce}";tag="web-bot-auth""#,
            signer.key.id()
        );
        assert_eq!(input, format!("sig1={parameters}"));
        assert_eq!(only(&fields, "Host"), authority);
        assert_eq!(only(&fields, "Signature-Agent"), r#""https://acme.test""#);
        let base = format!(
            "\"@authority\": {authority}\n\"signature-agent\": \"https://acme.test\"\n\"@signature-params\": {parameters}"
        );
        assert!(verifies(&signer.key, only(&fields, "Signature"), &base));
    }
}

#[test]
fn a_clients_own_signature_is_left_alone_and_stray_parts_of_one_are_replaced() {
    let signer = signer();
    let own = signed(&signer, "http://a.test/", &[("signature", "odd")]);
    assert_eq!(
        own.iter().collect::<Vec<_>>(),
        [(&b"signature"[..], &b"odd"[..])]
    );

    let stray = [
        ("Signature-Agent", "\"https://other.test\""),
        ("signature-agent", "twice"),
        ("Signature-Input", "own=()"),
    ];
    let fields = signed(&signer, "http://a.test/", &stray);
    assert_eq!(only(&fields, "Signature-Agent"), r#""https://acme.test""#);
    assert!(only(&fields, "Signature-Input").starts_with("sig1=("));
}

#[test]
fn a_signature_agent_is_an_https_origin() {
    for text in [
        "https://acme.test",
        "HTTPS://Acme.Test:443/",
        "https://acme.test/.well-known/http-message-signatures-directory",
    ] {
        let agent = SignatureAgent::parse(text).unwrap();
        assert_eq!(agent.header, r#""https://acme.test""#, "{text}");
    }
    let unicode = SignatureAgent::parse("https://bücher.test").unwrap();
    assert_eq!(unicode.header, r#""https://xn--bcher-kva.test""#);
    for text in [
        "",
        "acme.test",
        "http://acme.test",
        "https://acme.test/bot",
        "https://acme.test/?a",
        "https://acme.test/#a",
        "https://ann:hush@acme.test",
        "https://acme\".test",
    ] {
        assert!(!SignatureAgent::parse(text).unwrap_err().contains("hush"));
    }
}

#[test]
fn a_saved_key_is_read_back_and_any_other_kind_is_named() {
    let key = SigningKey::generate().unwrap();
    let saved = key.to_pem().unwrap();
    let block = |label, der: &[u8]| pem::encode(&pem::Pem::new(label, der));
    let public = block("PUBLIC KEY", b"x");
    for text in [
        saved.clone(),
        format!("a comment\n{public}{saved}\n\n"),
        saved.replace('\n', " \n  "),
    ] {
        assert_eq!(SigningKey::from_pem(&text).unwrap().id(), key.id());
    }
    assert_eq!(format!("{key:?}"), key.id());

    let curve = EcdsaKeyPair::generate(&aws_lc_rs::signature::ECDSA_P256_SHA256_ASN1_SIGNING);
    let curve = curve.unwrap().to_pkcs8v1().unwrap();
    for (text, fault) in [
        (String::new(), BadKey::NoKey),
        (saved[..60].into(), BadKey::NoKey),
        (saved.repeat(2), BadKey::Several),
        (public, BadKey::Public),
        (block("ENCRYPTED PRIVATE KEY", b"x"), BadKey::Encrypted),
        (block("OPENSSH PRIVATE KEY", b"x"), BadKey::OpenSsh),
        (block("RSA PRIVATE KEY", b"x"), BadKey::NotEd25519),
        (block("PRIVATE KEY", curve.as_ref()), BadKey::NotEd25519),
    ] {
        assert_eq!(SigningKey::from_pem(&text).unwrap_err(), fault, "{text}");
    }
}

#[test]
fn each_key_of_a_directory_signs_its_host_and_its_body_for_a_year() {
    let keys = [signer().key, signer().key];
    let agent = SignatureAgent::parse("https://acme.test:8443").unwrap();
    let directory = Directory::new(&agent, &keys, now()).unwrap();
    let header = |name| {
        let mut headers = directory.headers.iter();
        &*headers.find(|(other, _)| *other == name).unwrap().1
    };
    let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, directory.body.as_bytes());
    let digest = format!("sha-256=:{}:", BASE64_STANDARD.encode(hash));
    assert_eq!(header("Content-Digest"), digest);

    let published: serde_json::Value = serde_json::from_str(&directory.body).unwrap();
    let [inputs, signatures] =
        ["Signature-Input", "Signature"].map(|name| Vec::from_iter(header(name).split(", ")));
    for (index, key) in keys.iter().enumerate() {
        let members = published["keys"][index].as_object().unwrap();
        assert_eq!(members["kid"], key.id());
        assert!(!members.contains_key("d"));
        let parameters = format!(
            r#"("@authority";req "content-digest");created=1800000000;expires=1831536000;keyid="{}";alg="ed25519";tag="http-message-signatures-directory""#,
            key.id()
        );
        assert_eq!(inputs[index], format!("sig{}={parameters}", index + 1));
        let base = format!(
            "\"@authority\";req: acme.test:8443\n\"content-digest\": {digest}\n\"@signature-params\": {parameters}"
        );
        assert!(verifies(key, signatures[index], &base));
    }
}
