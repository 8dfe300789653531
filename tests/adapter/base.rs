//! The base URL, and where the token may go.

use bytes::Bytes;
use ksef_stand_in::{Fault, StandIn};
use retry_runtime::{AccessToken, Adapter, ErrorKind};
use serde_json::json;

use crate::clients::{Client, Via};
use crate::model::Model;
use crate::support::quick;
use crate::through_every_client;

const SECRET: &str = "s3cr3t-v4lue";

through_every_client!(the_token_reaches_no_other_url_and_no_error);

fn planted(base: &str) -> Adapter {
    Adapter::new(base).unwrap().policy(quick()).token_source(async || Ok(AccessToken::new(SECRET)))
}

#[tokio::test]
async fn only_urls_under_the_base_get_the_token() {
    let inside =
        ["https://api.test/v2", "https://api.test/v2/", "https://API.test:443/v2/a.b/%41?c=/../"];
    let outside = [
        "http://api.test/v2/a",
        "http://api.test:443/v2/a",
        "https://api.test:8443/v2/a",
        "https://api.test.evil.test/v2/a",
        "https://evil-api.test/v2/a",
        "https://api.test@evil.test/v2/a",
        "https://evil.test/https://api.test/v2/a",
        "https://api.test/v2x/a",
        "https://api.test/V2/a",
        "https://api.test/",
        "https://api.test/v2/../a",
        "https://api.test/v2/%2e%2E/a",
        "https://api.test/v2/..%2Fa",
        "https://api.test/v2/..;/a",
        "/v2/a",
    ];
    for base in ["https://api.test/v2", " HTTPS://Api.Test:443/v2//\n"] {
        for url in inside.iter().chain(&outside) {
            let model = Model::scripted([]);
            model.send(&planted(base), "GET", url, Bytes::new()).await.unwrap();
            assert_eq!(model.tokens().len(), usize::from(inside.contains(url)), "{url}");
        }
    }
}

#[tokio::test]
async fn user_info_and_ipv6_do_not_hide_a_host_or_a_port() {
    for (base, authority, is_inside) in [
        ("[::1]", "[::1]", true),
        ("[::1]", "[::1]:443", true),
        ("[::1]", "[::1]:", true),
        ("[::1]", "user:8443@[::1]", true),
        ("[::1]", "[::1]:8443", false),
        ("[::1]", "[::1:443]", false),
        ("[::1]:8443", "a:b@[::1]:8443", true),
        ("[::1]:8443", "[::1]", false),
        ("api.test:8443", "user:8443@api.test", false),
        ("api.test", "api.test:443@evil.test", false),
        ("api.test", "a@api.test@evil.test", false),
        ("api.test", "evil.test@api.test", true),
        ("api.test", "api.test:65979", false),
    ] {
        let (model, url) = (Model::scripted([]), format!("https://{authority}/a"));
        model.send(&planted(&format!("https://{base}")), "GET", &url, Bytes::new()).await.unwrap();
        assert_eq!(model.tokens().len(), usize::from(is_inside), "{url}");
    }
}

#[test]
fn a_base_that_is_no_http_url_is_an_error_that_says_so() {
    for base in
        ["", "api.test/v2", "localhost:8080", "https://", &format!("ftp://user:{SECRET}@api.test")]
    {
        let error = Adapter::new(base).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Client);
        assert!(
            error.to_string().contains("not an http or https URL")
                && !error.message().contains(SECRET)
        );
    }
}

async fn the_token_reaches_no_other_url_and_no_error(via: Via) {
    let (ksef, other) = (StandIn::unlimited().await, StandIn::unlimited().await);
    let client = Client::new(via, planted(ksef.url()));
    let same_server = ksef.url().replace("127.0.0.1", "localhost");
    for url in
        [other.url(), &same_server, &format!("{}x", ksef.url()), &format!("{}/../v3", ksef.url())]
    {
        client.get(format!("{url}/outside")).await.unwrap_err();
    }
    ksef.script("/moved", [Fault::redirect(302, &format!("{}/outside/first", other.url()))]);
    // With reqwest 0.12, only a client that follows no second redirect gets a token.
    if via != Via::Reqwest012 {
        other.script("/first", [Fault::redirect(307, "/v2/outside/second")]);
    }
    client.get(format!("{}/moved", ksef.url())).await.unwrap_err();
    let outside = [ksef.seen("/outside"), other.seen("/")].concat();
    assert_eq!(
        outside.len(),
        match via {
            Via::Tower => 4,
            Via::Reqwest012 => 5,
            _ => 6,
        }
    );
    for seen in outside {
        assert!(!format!("{seen:?}").contains(SECRET), "{seen:?}");
    }

    let quoted = Fault::reply(403, &json!({"message": format!("who is {SECRET}?")}));
    ksef.script("/", [quoted, Fault::Reset, Fault::Reset, Fault::Reset]);
    for is_response in [true, false] {
        let error = client.get(ksef.url()).await.unwrap_err();
        // What a middleware or a layer hands on as a response is the caller's to decode.
        if !is_response || matches!(via, Via::Reqwest013 | Via::Reqwest012) {
            assert!(
                !format!("{error} {error:?} {:?} {:?}", error.response(), client.adapter)
                    .contains(SECRET)
            );
        }
    }
}
